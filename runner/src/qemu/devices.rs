//! Device properties that must be identical on a migration's source and target. QEMU's defaults depend on the boot
//! vCPU count or on the host's kernel, so each is set here from the maximum vCPU count alone.

use serde_json::{Value, json};

/// The QOM path of the virtio-balloon device. It is never inflated: it reports the guest's free pages, which QEMU then
/// discards, and its memory statistics.
pub const BALLOON_QOM_PATH: &str = "/machine/peripheral/balloon";
/// The buses for hotplugged devices. SCSI target 0 has the boot-time disks.
pub const SCSI_BUS: &str = "scsi.0";
pub const PCI_BUS: &str = "extra";

pub const VIRTIO_NET_DRIVER: &str = "virtio-net-pci";
/// QEMU's default is the host's transparent huge page size.
pub(super) const VIRTIO_MEM_BLOCK_BYTES: u64 = 2 << 20;
/// Each queue uses two host file descriptors and one virtqueue. A network queue also uses a vhost thread.
const MAX_DISK_QUEUES: u32 = 16;
const MAX_NETWORK_QUEUES: u32 = 8;
/// Features that only some kernels' tap and vhost-net drivers have.
const HOST_DEPENDENT_FEATURES: [&str; 6] =
    ["guest_ufo", "guest_uso4", "guest_uso6", "host_ufo", "host_uso", "queue_reset"];

pub(super) fn count_disk_queues(max_cpu_count: u32) -> u32 {
    max_cpu_count.min(MAX_DISK_QUEUES)
}

/// Returns the number of receive and transmit queue pairs of a NIC with the QEMU `driver`.
pub fn count_network_queues(driver: &str, max_cpu_count: u32) -> u32 {
    if driver == VIRTIO_NET_DRIVER { max_cpu_count.min(MAX_NETWORK_QUEUES) } else { 1 }
}

/// Builds the arguments of `device_add` or `-device` for a NIC.
pub fn build_nic_arguments(driver: &str, netdev: &str, mac: &str, max_cpu_count: u32) -> Value {
    let mut nic = json!({ "driver": driver, "netdev": netdev, "mac": mac, "romfile": "" });
    if driver == VIRTIO_NET_DRIVER {
        let queue_count = count_network_queues(driver, max_cpu_count);
        nic["mq"] = json!(queue_count > 1);
        // One MSI-X vector for each queue, the control queue and configuration changes.
        nic["vectors"] = json!(2 * queue_count + 2);
        for feature in HOST_DEPENDENT_FEATURES {
            nic[feature] = json!(false);
        }
    }
    nic
}

/// Returns a disk's `rerror` and `werror`. An error on the host pauses the guest, whose file system would otherwise
/// become read-only. A write error on a read-only disk is reported to the guest.
pub fn get_error_actions(read_only: bool) -> [(&'static str, &'static str); 2] {
    [("rerror", "stop"), ("werror", if read_only { "report" } else { "stop" })]
}
