//! Saves and wakes that fail.

use bellows_shared::vm::condition;
use bellows_tests::hibernation::{EchoClient, STATE_PATH, build_spec, get_pod_address, hibernate_vm, try_hibernate};
use bellows_tests::{Sandbox, qemu_processes};
use serde_json::json;

#[tokio::test]
async fn a_failed_save_leaves_the_guest_running_and_a_corrupted_state_ends_the_run() {
    let sandbox = Sandbox::new("hibernation-failures").await;
    let vm = sandbox.create_running_vm("vm", build_spec(json!({ "restartPolicy": "Never" }))).await;
    let mut client = EchoClient::connect_after_boot(get_pod_address(&vm).await).await;
    let qemu = qemu_processes::list_for_vm(&sandbox, "vm")[0];

    qemu.limit_runner_file_size(20 << 20);
    let error_message = try_hibernate(&sandbox, &vm).await.stderr;
    assert!(error_message.contains(&format!("cannot write {STATE_PATH}: File too large")), "{error_message}");
    vm.wait_for_reason(condition::HIBERNATED, "SaveFailed").await;
    client.assert_echo();
    assert!(!vm.run_in_runner(&["test", "-e", STATE_PATH]).await.success);

    qemu.limit_runner_file_size(u64::MAX);
    hibernate_vm(&sandbox, &vm).await;
    let script =
        format!("stat -c '%a %u' {STATE_PATH}; echo corruption | dd of={STATE_PATH} bs=1M seek=30 conv=notrunc");
    assert_eq!(vm.run_in_runner(&["sh", "-c", &script]).await.unwrap_stdout(), "600 0");
    drop(client);
    let exit = vm.wait_for_status("terminated", |status| status.last_exit.is_some()).await.last_exit.unwrap();
    assert_eq!((exit.failed, exit.reason.as_str()), (true, "SavedStateCorrupted"), "{}", exit.message);
}
