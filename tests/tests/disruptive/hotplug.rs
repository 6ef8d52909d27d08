//! Attaching and detaching volumes while a busy volume's attachment pod and the controller are killed.

use std::fs;
use std::os::unix::fs::FileExt;

use bellows_shared::vm::DevicePhase;
use bellows_tests::disks::{self, build_mounted_disk};
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, controller, integrity_checker, wait_for_deletion};
use serde_json::json;

#[tokio::test]
async fn attaching_and_detaching_volumes_does_not_disrupt_another_volume() {
    let sandbox = Sandbox::new("hotplug").await;
    let _busy_volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "busy").await;
    let _block_volume = VolumeSpec::new_block(32).create_pvc(&sandbox, "device").await;
    let _detached_volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "detached").await;
    let non_blank_volume = VolumeSpec::new_block(8).create_pvc(&sandbox, "nonblank").await;
    fs::File::options()
        .write(true)
        .open(non_blank_volume.get_disk_path())
        .unwrap()
        .write_all_at(b"data", 7 << 20)
        .unwrap();
    let initial_content = fs::read(non_blank_volume.get_disk_path()).unwrap();
    let vm = sandbox.create_running_vm("vm", json!({})).await;
    let runner_pod_name = vm.get_pod_name().await;

    disks::set_disks(&vm, &[build_mounted_disk("busy")]).await;
    let attachment_pod_name = disks::wait_for_ready(&vm, "busy").await.attach_pod_name.unwrap();
    integrity_checker::start_checker(&vm, "/busy").await;
    disks::set_disks(&vm, &["busy", "device", "detached", "nonblank"].map(build_mounted_disk)).await;
    controller::send_signal(&vm.pods.get(&attachment_pod_name).await.unwrap(), "KILL").await;
    controller::kill_leader(&sandbox).await;
    disks::wait_for_ready(&vm, "device").await;
    let detached_pod_name = disks::wait_for_ready(&vm, "detached").await.attach_pod_name.unwrap();
    assert_eq!(disks::wait_for_message(&vm, "nonblank", "no ext4").await, DevicePhase::Attaching);
    integrity_checker::assert_intact(&vm).await;

    let sleep_pid =
        vm.run_ssh("echo unsynced >/detached/file; cd /detached; setsid sleep 1000 >/dev/null 2>&1 & echo $!").await;
    disks::set_disks(&vm, &["busy", "device"].map(build_mounted_disk)).await;
    assert_eq!(disks::wait_for_message(&vm, "detached", "busy").await, DevicePhase::Detaching);
    vm.pods.delete(&attachment_pod_name, &Default::default()).await.unwrap();
    vm.run_ssh(&format!("kill {sleep_pid}")).await;
    disks::wait_for_removal(&vm, "detached").await;
    disks::wait_for_removal(&vm, "nonblank").await;
    wait_for_deletion(&vm.pods, &detached_pod_name).await;
    assert!(
        fs::read(non_blank_volume.get_disk_path()).unwrap() == initial_content,
        "the content of PVC nonblank has changed"
    );

    disks::set_disks(&vm, &["busy", "device", "detached"].map(build_mounted_disk)).await;
    disks::wait_for_ready(&vm, "detached").await;
    assert_eq!(vm.run_ssh("cat /detached/file; ls /sys/block | grep -c sd").await, "unsynced\n3");
    integrity_checker::assert_intact(&vm).await;
    assert_eq!(vm.get_pod_name().await, runner_pod_name);
}
