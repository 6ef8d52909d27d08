//! Checks whether a guest that boots through firmware still uses a volume. The guest cannot reject a SCSI unplug.

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::devices::Volume;
use bellows_protocol::qmp::Client;
use bellows_protocol::text::truncate_middle;
use serde::Deserialize;
use serde_json::json;

use super::inventory::Hotplug;
use crate::vm::{Agent, Vm};

const MAX_MOUNT_POINT_BYTES: usize = 200;

/// An item of qemu-guest-agent's `guest-get-fsinfo`.
#[derive(Deserialize)]
struct FileSystem {
    mountpoint: String,
    /// The physical disks that back the file system, through partitions and device-mapper.
    disk: Vec<DiskAddress>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct DiskAddress {
    bus_type: String,
    /// On Linux it is udev's `ID_SERIAL`, and absent without udev.
    serial: Option<String>,
}

/// An item of QEMU's `query-blockstats`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct BlockStats {
    node_name: Option<String>,
    stats: OperationCounts,
}

#[derive(Deserialize)]
struct OperationCounts {
    wr_operations: u64,
    unmap_operations: u64,
}

#[derive(Debug, PartialEq)]
enum MountState {
    Mounted(String),
    Unmounted,
    /// Contains the reason why the mount state is unknown.
    Unknown(String),
}

/// Fails if the guest has the volume mounted or, where that is unknown, may have written to it.
pub(super) async fn check_volume_unused(
    hotplug: &Hotplug,
    monitor: &Client,
    volume: &Volume,
    node_name: &str,
) -> Result<()> {
    match query_mount_state(&hotplug.vm, &volume.serial).await {
        MountState::Mounted(mount_point) => bail!("the guest has the disk mounted at {mount_point}"),
        MountState::Unknown(reason) if !volume.read_only => {
            let is_migrated = hotplug.lock_resources().migrated_ids.contains(node_name);
            ensure!(
                !is_migrated && !has_writes(monitor, node_name).await?,
                "the guest may have written to the disk, and it is unknown whether it is mounted: {reason}"
            );
            Ok(())
        }
        MountState::Unknown(_) | MountState::Unmounted => Ok(()),
    }
}

async fn query_mount_state(vm: &Vm, serial: &str) -> MountState {
    let is_agent_reachable = vm.is_agent_port_open() && vm.is_running();
    let Some(Agent::QemuGa(agent)) = vm.get_agent().filter(|_| is_agent_reachable) else {
        return MountState::Unknown("no qemu-guest-agent is running".into());
    };
    match agent.execute_json::<Vec<FileSystem>>("guest-get-fsinfo", json!({})).await {
        Ok(file_systems) => find_mount(&file_systems, serial),
        Err(error) => MountState::Unknown(format!("cannot query qemu-guest-agent: {error}")),
    }
}

fn find_mount(file_systems: &[FileSystem], serial: &str) -> MountState {
    // udev prefixes the serial number with the vendor and the model, and replaces `~` with `_`.
    let udev_suffix = format!("_{}", serial.replace('~', "_"));
    let matches_serial = |disk: &DiskAddress| {
        let reported_serial = disk.serial.as_deref().unwrap_or_default().trim();
        reported_serial == serial || reported_serial.replace('~', "_").ends_with(&udev_suffix)
    };
    if let Some(file_system) = file_systems.iter().find(|file_system| file_system.disk.iter().any(matches_serial)) {
        return MountState::Mounted(truncate_middle(&file_system.mountpoint, MAX_MOUNT_POINT_BYTES));
    }
    // The agent omits the SCSI target too, so a SCSI disk without a serial number could be any volume.
    let is_unidentified =
        |disk: &DiskAddress| disk.serial.is_none() && !matches!(&*disk.bus_type, "virtio" | "sata" | "ide" | "nvme");
    if file_systems.iter().flat_map(|file_system| &file_system.disk).any(is_unidentified) {
        MountState::Unknown(
            "qemu-guest-agent reports a mounted SCSI disk without a serial number, as it does without udev".into(),
        )
    } else {
        MountState::Unmounted
    }
}

async fn has_writes(monitor: &Client, node_name: &str) -> Result<bool> {
    let block_stats: Vec<BlockStats> = monitor.execute_json("query-blockstats", json!({})).await?;
    let node_stats = block_stats.iter().find(|node_stats| node_stats.node_name.as_deref() == Some(node_name));
    let operation_counts =
        &node_stats.with_context(|| format!("QEMU has no statistics for block node {node_name}"))?.stats;
    Ok(operation_counts.wr_operations > 0 || operation_counts.unmap_operations > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_the_serial_number_of_any_backing_disk() {
        let build_scsi_disk = |serial: Option<&str>| json!({ "bus-type": "scsi", "serial": serial });
        let find_mount_by_serial = |serial, disks: &[serde_json::Value]| {
            let root_file_system = json!({ "mountpoint": "/", "disk": [{ "bus-type": "virtio" }] });
            let reply = json!([root_file_system, { "mountpoint": "/data", "disk": disks }]);
            find_mount(&serde_json::from_value::<Vec<FileSystem>>(reply).unwrap(), serial)
        };
        let expected_mounted_state = MountState::Mounted("/data".into());
        assert_eq!(
            find_mount_by_serial("data", &[build_scsi_disk(Some("0QEMU_QEMU_HARDDISK_data"))]),
            expected_mounted_state
        );
        assert_eq!(
            find_mount_by_serial("data", &[build_scsi_disk(Some("other")), build_scsi_disk(Some("data"))]),
            expected_mounted_state
        );
        assert_eq!(
            find_mount_by_serial("long~12345678", &[build_scsi_disk(Some("0QEMU_QEMU_HARDDISK_long_12345678"))]),
            expected_mounted_state
        );
        assert_eq!(
            find_mount_by_serial("data", &[build_scsi_disk(Some("0QEMU_QEMU_HARDDISK_more-data"))]),
            MountState::Unmounted
        );
        assert_eq!(find_mount_by_serial("data", &[]), MountState::Unmounted);
        assert!(matches!(find_mount_by_serial("data", &[build_scsi_disk(None)]), MountState::Unknown(_)));
    }
}
