//! Protection of a PVC's data from I/O errors, concurrent writers and a corrupt lock annotation.

use std::time::{Duration, Instant};

use bellows_shared::holders;
use bellows_shared::vm::condition;
use bellows_tests::migration::migrate_vm;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, disks, qemu_processes};
use serde_json::json;
use tokio::time::sleep;

/// An upper bound on the retry interval of a failed I/O request.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(3);

#[tokio::test]
async fn an_io_error_pauses_the_guest_until_a_retry_succeeds_and_its_user_unpauses_it() {
    let sandbox = Sandbox::new("io-error").await;
    let volume = VolumeSpec::new_block(32).create_pvc(&sandbox, "data").await;
    let vm = sandbox
        .create_running_vm("vm", json!({ "disks": [disks::build_mounted_disk("data")], "enableQmpManual": true }))
        .await;

    volume.set_write_error_injection(true);
    let error_recovery = async {
        let message = vm.wait_for_reason(condition::PAUSED, "DiskIoError").await;
        vm.patch(json!({ "spec": { "paused": true } })).await;
        vm.wait_for_status("reconciled with spec.paused set", |_| true).await;
        // Wait until any retry that was in flight when the runner received the pause has failed.
        sleep(MAX_RETRY_INTERVAL).await;
        volume.set_write_error_injection(false);
        let qemu_process = qemu_processes::list_for_vm(&sandbox, "vm")[0];
        let deadline = Instant::now() + 2 * MAX_RETRY_INTERVAL;
        while Instant::now() < deadline {
            let qmp_reply = qemu_process.execute_qmp(json!({ "execute": "query-status" })).unwrap();
            assert_eq!(qmp_reply["return"]["running"], false, "a retry has resumed the guest");
            sleep(Duration::from_millis(10)).await;
        }
        // A guest that was resumed and paused again would have completed its request.
        let disk_content = tokio::fs::read(volume.get_disk_path()).await.unwrap();
        assert!(!disk_content.windows(7).any(|bytes| bytes == b"marker\n"), "a retry has written to the disk");
        vm.patch(json!({ "spec": { "paused": false } })).await;
        message
    };
    let (_, message) = tokio::join!(vm.run_ssh("echo marker >/data/file && sync"), error_recovery);
    assert!(message.contains("disk data") && message.contains("Input/output error"), "{message}");

    vm.wait_for_status("resumed", |status| !status.is_condition_true(condition::PAUSED)).await;
    let inspect_script =
        "echo 3 >/proc/sys/vm/drop_caches; cat /data/file; touch /data/writable; dmesg | grep -c 'I/O error' || :";
    assert_eq!(vm.run_ssh(inspect_script).await, "marker\n0");
}

#[tokio::test]
async fn a_pvc_is_locked_by_its_annotation_and_by_qemu_across_a_migration() {
    let sandbox = Sandbox::new("locks").await;
    let _volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "data").await;
    sandbox.run_kubectl(&["annotate", "pvc/data", &format!("{}=[{{", holders::ANNOTATION)]).await.unwrap_stdout();
    let vm = sandbox.create_vm("vm", json!({ "disks": [disks::build_mounted_disk("data")] })).await;
    assert!(vm.wait_for_reason(condition::FAILURE, "InvalidHoldersAnnotation").await.contains(holders::ANNOTATION));
    assert_eq!(vm.get_status().await.pod_name, None);
    sandbox.run_kubectl(&["annotate", "pvc/data", &format!("{}-", holders::ANNOTATION)]).await.unwrap_stdout();
    vm.wait_for_ready().await;

    let assert_second_writer_fails = async || {
        let write_command = ["qemu-io", "-f", "raw", "-c", "write 0 512", "/vm/claims/data/disk.img"];
        let output = vm.run_in_runner(&write_command).await;
        assert!(output.stderr.contains(r#"Failed to get "write" lock"#), "{output:?}");
    };
    assert_second_writer_fails().await;
    migrate_vm(&sandbox, "migration", json!({})).await;
    assert_second_writer_fails().await;
    vm.run_ssh("touch /data/file && sync").await;
}

#[tokio::test]
async fn an_unaligned_discard_on_a_device_with_large_sectors_succeeds() {
    let sandbox = Sandbox::new("sectors").await;
    let _volume = VolumeSpec::new_block(8).with_sector_size(4096).create_pvc(&sandbox, "data").await;
    let vm = sandbox.create_running_vm("vm", json!({ "disks": [disks::build_raw_disk("data")] })).await;
    let discard_script = "yes | head -c 20480 >/dev/sda; sync; blkdiscard -o 512 -l 16384 /dev/sda
        dd if=/dev/sda bs=4096 count=5 iflag=direct | tr -d '\\0' | wc -c";
    // Only the three whole sectors are zeroed.
    assert_eq!(vm.run_ssh(discard_script).await, "8192");
}
