//! The runner or the controller is killed at each step of a hibernation.

use std::net::UdpSocket;
use std::time::Duration;

use bellows_tests::disks::build_mounted_disk;
use bellows_tests::hibernation::{
    STATE_PATH, UDP_PORT, build_spec, get_pod_address, hibernate_vm, wait_for_hibernation,
};
use bellows_tests::network_namespace::run_in_control_plane;
use bellows_tests::qemu_processes::{self, QemuProcess};
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, Vm, controller, create_operation, poll_at_interval};
use nix::sys::signal::Signal;
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Saving,
    Hibernated,
    Waking,
}

const STEPS: [Step; 3] = [Step::Saving, Step::Hibernated, Step::Waking];
/// A save or a wake lasts under a second.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Suspends the hibernation of a running guest at `step`, by stopping its QEMU if it has one. Returns the runner.
async fn suspend_at_step(sandbox: &Sandbox, vm: &Vm, step: Step) -> QemuProcess {
    let find_qemu = || qemu_processes::list_for_vm(sandbox, &vm.name).pop();
    let qemu = find_qemu().unwrap();
    let runner = qemu.find_runner().unwrap();
    if step == Step::Saving {
        create_operation(sandbox, &format!("hibernate-{}", fastrand::u32(..)), json!({ "action": "Hibernate" })).await;
        poll_at_interval("the state file", POLL_INTERVAL, async || runner.has_file(STATE_PATH).then_some(())).await;
        qemu.send_signal(Signal::SIGSTOP);
    } else {
        hibernate_vm(sandbox, vm).await;
    }
    if step == Step::Waking {
        let socket = run_in_control_plane(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
        socket.send_to(b"wake", (get_pod_address(vm).await, UDP_PORT)).unwrap();
        poll_at_interval("a new QEMU", POLL_INTERVAL, async || find_qemu()).await.send_signal(Signal::SIGSTOP);
    }
    assert!(runner.has_file(STATE_PATH), "the guest is not at {step:?}");
    assert_eq!(find_qemu().is_some(), step != Step::Hibernated, "the guest is not at {step:?}");
    if step == Step::Saving {
        let status = vm.get_status().await;
        assert!(!status.is_condition_true(bellows_shared::vm::condition::HIBERNATED), "the save has finished");
    }
    runner
}

#[tokio::test]
#[ignore = "slow"]
async fn a_kill_at_any_step_leaves_one_guest_whose_memory_is_not_older_than_its_disk() {
    let sandbox = Sandbox::new("hibernation-kills").await;
    let _volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "data").await;
    let vm = sandbox.create_running_vm("vm", build_spec(json!({ "disks": [build_mounted_disk("data")] }))).await;
    let write_markers = async |marker: &str| {
        vm.run_ssh(&format!("echo {marker} >/dev/shm/marker; echo {marker} >/data/marker; sync")).await;
    };
    let read_markers = async || vm.run_ssh("echo memory=$(cat /dev/shm/marker) disk=$(cat /data/marker)").await;

    for step in STEPS {
        let marker = format!("controller-{step:?}");
        write_markers(&marker).await;
        suspend_at_step(&sandbox, &vm, step).await;
        // The leader is stopped first, so that it cannot observe the end of the step.
        controller::send_signal(&controller::get_leader().await, "STOP").await;
        qemu_processes::list_for_vm(&sandbox, "vm").iter().for_each(|qemu| qemu.send_signal(Signal::SIGCONT));
        controller::kill_leader(&sandbox).await;
        if step != Step::Waking {
            wait_for_hibernation(&vm).await;
        }
        assert_eq!(read_markers().await, format!("memory={marker} disk={marker}"));
        assert_eq!(qemu_processes::list_for_vm(&sandbox, "vm").len(), 1, "{marker}");
    }
    assert_eq!(vm.get_status().await.restart_count, 0);

    for (step, expected_restart_count) in STEPS.into_iter().zip(1..) {
        let marker = format!("runner-{step:?}");
        write_markers(&marker).await;
        suspend_at_step(&sandbox, &vm, step).await.kill();
        vm.wait_for_status("restarted", |status| {
            status.restart_count == expected_restart_count && status.ready == Some(true)
        })
        .await;
        assert_eq!(read_markers().await, format!("memory= disk={marker}"));
        assert_eq!(qemu_processes::list_for_vm(&sandbox, "vm").len(), 1, "{marker}");
    }
}
