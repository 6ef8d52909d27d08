//! containerDisks that boot through firmware, with their own boot loader and kernel.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bellows_shared::vm::{Phase, condition};
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, Vm, disks, wait_until};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

use super::{SPECIAL_CHARACTERS, follow_log_to_exit, format_image_name, is_clock_synced, wait_for_log};

/// Waits for the guest agent's report, because a firmware guest may be ready before its agent runs.
async fn wait_for_guest_address(vm: &Vm) {
    let is_guest_address = |address: &String| address == "169.254.254.254";
    vm.wait_for_status("reporting its address", |status| {
        status.interfaces.iter().any(|interface| interface.ip_addresses.iter().any(is_guest_address))
    })
    .await;
}

#[tokio::test]
async fn bios_boots_a_qcow2_from_sata_and_its_agent_scales_it() {
    let sandbox = Sandbox::new("bios").await;
    sandbox
        .create_object::<ConfigMap>(
            json!({ "metadata": { "name": "config" }, "data": { "special": SPECIAL_CHARACTERS } }),
        )
        .await;
    let firmware_uuid = "6a1a24a1-4061-4607-8bf4-a3963d0c5895";
    let cloud_init =
        json!({ "userData": SPECIAL_CHARACTERS, "networkDataBase64": BASE64_STANDARD.encode("version: 2") });
    let spec = json!({
        "terminationGracePeriodSeconds": 100,
        "disks": [
            { "name": "seed", "bus": "sata", "cloudInitNoCloud": cloud_init },
            { "name": "config", "configMap": { "name": "config" } },
            { "name": "blank", "emptyDisk": { "size": "8Mi" } },
        ],
        "guest": {
            "rootDisk": { "image": format_image_name("firmware-qcow2"), "bus": "sata", "size": "1Gi" },
            "firmware": { "uuid": firmware_uuid, "serial": "a,b=c" },
            "cpus": { "max": 2 },
            "memorySlots": { "max": 3 },
        },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    wait_for_guest_address(&vm).await;

    let inspect_script = "cat /sys/class/dmi/id/product_uuid /sys/class/dmi/id/product_serial
        cat /sys/block/sda/size /sys/block/vdb/serial
        echo; readlink /sys/block/sda | grep -c /ata; ls /sys/firmware | grep -c efi
        cat /sys/bus/pci/devices/*/class | grep -c 0x0300
        cat /mnt/network-config /mnt/user-data
        mkdir /config; mount -o ro $(findfs LABEL=config) /config; cat /config/special";
    assert_eq!(
        vm.run_ssh(inspect_script).await,
        format!("{firmware_uuid}\na,b=c\n2097152\nblank\n1\n0\n1\nversion: 2{SPECIAL_CHARACTERS}{SPECIAL_CHARACTERS}")
    );

    let (_, initial_memory_mib) = vm.get_guest_size().await;
    vm.resize(json!(2), 3).await;
    assert_eq!(vm.get_guest_size().await, (2, initial_memory_mib + 128));
    vm.resize(json!(1), 2).await;
    assert_eq!(vm.get_guest_size().await, (1, initial_memory_mib));
    assert!(is_clock_synced(&vm).await);

    // A stop request during a reboot waits until the guest's init can handle it.
    vm.run_ssh("sync; (sleep 1; reboot -f) >/dev/null 2>&1 &").await;
    vm.wait_for_reason(condition::READY, "Booting").await;
    let log = follow_log_to_exit(&vm, vm.delete()).await;
    assert!(log.contains("init is shutting down") && log.contains("ShutDown: "), "{log}");
}

#[tokio::test]
async fn secure_boot_starts_a_signed_raw_disk_from_scsi_with_user_data_from_a_secret() {
    let sandbox = Sandbox::new("uefi").await;
    let secret_data = json!({ "userdata": "user-data", "networkdata": ",network-data" });
    sandbox.create_object::<Secret>(json!({ "metadata": { "name": "seed" }, "stringData": secret_data })).await;
    let cloud_init = json!({ "secretRef": { "name": "seed" }, "networkDataSecretRef": { "name": "seed" } });
    let lease_check_command = ["grep", "-q", "ip=", "/run/lease"];
    let spec = json!({
        "readinessProbe": { "exec": { "command": lease_check_command }, "periodSeconds": 2, "timeoutSeconds": 20 },
        "disks": [{ "name": "seed", "cloudInitNoCloud": cloud_init }],
        "guest": {
            "rootDisk": { "image": format_image_name("firmware-raw"), "bus": "scsi" },
            "firmware": { "bootloader": { "efi": { "secureBoot": true } } },
        },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    let inspect_script = "dmesg | grep -o -m1 'Secure boot enabled'
        readlink /sys/block/sda | grep -o virtio; cat /mnt/user-data /mnt/network-config";
    assert_eq!(vm.run_ssh(inspect_script).await, "Secure boot enabled\nvirtio\nuser-data,network-data");
}

#[tokio::test]
async fn secure_boot_rejects_an_unsigned_loader() {
    let sandbox = Sandbox::new("unsigned").await;
    let firmware = json!({ "bootloader": { "efi": { "secureBoot": true } } });
    let guest = json!({ "rootDisk": { "image": format_image_name("firmware-qcow2") }, "firmware": firmware });
    let vm = sandbox.create_vm("vm", json!({ "terminationGracePeriodSeconds": 0, "guest": guest })).await;
    vm.wait_for_status("running", |status| status.phase == Some(Phase::Running)).await;
    wait_for_log(&vm, "Access Denied").await;
    wait_for_log(&vm, "No bootable option").await;
    assert_eq!(vm.get_status().await.ready, Some(false), "the VM is ready although no operating system has started");
}

#[tokio::test]
#[ignore = "slow"]
async fn debians_cloud_init_applies_its_user_data_with_an_e1000e_nic() {
    let sandbox = Sandbox::new("debian").await;
    let cloud_config = json!({
        "write_files": [{ "path": "/root/file", "content": SPECIAL_CHARACTERS }],
        "runcmd": ["echo finished > /root/runcmd-marker"],
    });
    let network_config =
        json!({ "version": 2, "ethernets": { "eth0": { "dhcp4": true, "addresses": ["192.0.2.7/32"] } } });
    let user_data = BASE64_STANDARD.encode(format!("#cloud-config\n{cloud_config}"));
    let cloud_init = json!({ "userDataBase64": user_data, "networkData": network_config.to_string() });
    let spec = json!({
        "terminationGracePeriodSeconds": 140,
        "disks": [{ "name": "seed", "cloudInitNoCloud": cloud_init }],
        "guest": {
            "rootDisk": { "image": format_image_name("debian-cloud") },
            "memorySlots": { "min": 6, "max": 7 },
            "interfaceModel": "e1000e",
            "autoattachInputDevice": true,
        },
    });
    let vm = sandbox.create_vm("vm", spec.clone()).await;
    vm.wait_for_status("running", |status| status.phase == Some(Phase::Running)).await;
    // Waits for each boot stage, because under emulation the boot exceeds the timeout of a single wait.
    wait_for_log(&vm, "running 'init-local'").await;
    vm.wait_for_status("reported by qemu-guest-agent", |status| !status.interfaces.is_empty()).await;
    wait_for_guest_address(&vm).await;
    vm.wait_for_ready().await;
    wait_until("cloud-init's runcmd to finish", async || {
        vm.try_run_ssh("test -e /root/runcmd-marker").await.success.then_some(())
    })
    .await;

    assert_eq!(vm.run_ssh("cat /root/file").await, SPECIAL_CHARACTERS);
    let inspect_script =
        "hostname; ip -o address | grep -o 192.0.2.7; basename $(readlink /sys/class/net/eth0/device/driver)
        grep -o 'QEMU USB Tablet' /proc/bus/input/devices";
    assert_eq!(
        vm.run_ssh(inspect_script).await,
        format!("vm-{}\n192.0.2.7\ne1000e\nQEMU USB Tablet", vm.get_pod_name().await)
    );

    // A scale-down requires memory statistics from the guest's balloon driver.
    vm.resize(json!(1), 7).await;
    vm.resize(json!(1), 6).await;

    // `disk_name` exceeds the 20 bytes of a serial number, and udev rewrites the truncated serial.
    let disk_name = "a-disk-with-a-very-long-name";
    let volume = VolumeSpec::new_block(32).create_pvc(&sandbox, disk_name).await;
    // An MBR with one partition of 16 MiB at 1 MiB.
    let partition_script = r"set -e; mkfs.ext4 -q -F -E offset=1048576 device 16M
        printf '\0\0\0\0\203\0\0\0\0\10\0\0\0\200\0\0' | dd of=device bs=1 seek=446 conv=notrunc
        printf '\125\252' | dd of=device bs=1 seek=510 conv=notrunc,fsync";
    volume.run_script(partition_script).await.unwrap_stdout();
    let cloud_init_disk = spec["disks"][0].clone();
    disks::set_disks(&vm, &[cloud_init_disk.clone(), disks::build_raw_disk(disk_name)]).await;
    disks::wait_for_ready(&vm, disk_name).await;
    vm.run_ssh("until test -b /dev/sda1; do sleep 0.1; done; udevadm settle; mkdir /data; mount /dev/sda1 /data").await;
    disks::set_disks(&vm, &[cloud_init_disk]).await;
    disks::wait_for_message(&vm, disk_name, "mounted at /data").await;
    vm.run_ssh("umount /data").await;
    disks::wait_for_removal(&vm, disk_name).await;

    assert!(follow_log_to_exit(&vm, vm.delete()).await.contains("ShutDown: the guest shut down"));
}
