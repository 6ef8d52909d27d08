//! Migrations during a failure of the controller, the network, kubelet, the target or the source.

use bellows_tests::cluster::{override_settings, run_xtask};
use bellows_tests::controller::kill_leader;
use bellows_tests::firewall::Firewall;
use bellows_tests::migration::{create_migration, wait_for_status, wait_for_termination_reason, wait_for_transfer};
use bellows_tests::qemu_processes::{self, ConcurrentGuestDetector};
use bellows_tests::{Sandbox, Vm, integrity_checker, wait_for_deletion};
use serde_json::{Value, json};

/// Limits the bandwidth, so that a test can inject a failure during the memory transfer.
fn build_throttled_spec() -> Value {
    json!({ "maxBandwidth": "10Mi" })
}

/// Drops the source's command to resume the guest, and every later connection. By then the target has the complete
/// guest state.
async fn partition_at_switchover(sandbox: &Sandbox, vm: &Vm, migration_name: &str) -> Firewall {
    let status = vm.get_status().await;
    let (firewall, source_ip) = (Firewall::install_on_node(&status.node.unwrap()).await, status.pod_ip.unwrap());
    // The source's first connection carries the switchover. After the handshake, only the resume command's packet
    // exceeds 220 bytes.
    firewall
        .add_rule(&format!(
            "ip daddr {source_ip} tcp sport 20183 tcp flags == syn|ack ct mark set numgen inc mod 99 offset 1"
        ))
        .await;
    create_migration(sandbox, migration_name, build_throttled_spec()).await;
    wait_for_transfer(sandbox, migration_name).await;
    firewall.add_rule(&format!("ip saddr {source_ip} ct mark 1 ip length > 220 drop")).await;
    firewall.add_rule(&format!("ip saddr {source_ip} tcp dport 20183 tcp flags == syn drop")).await;
    wait_for_status(sandbox, migration_name, "switching", |status| status.reason.as_deref() == Some("Switching")).await;
    let processes = qemu_processes::list_for_vm(sandbox, "vm");
    assert_eq!(
        Vec::from_iter(processes.iter().map(|qemu| qemu.is_executing())),
        [false; 2],
        "both QEMUs must be paused"
    );
    firewall
}

#[tokio::test]
async fn exactly_one_guest_runs_with_intact_data_after_each_migration_failure() {
    let _settings = override_settings(json!({ "migrations": { "progressTimeout": 8 } })).await;
    let sandbox = Sandbox::new("switchover").await;
    let vm = sandbox.create_running_vm("vm", json!({ "enableQmpManual": true })).await;
    let (detector, initial_status) = (ConcurrentGuestDetector::start(&sandbox, "vm"), vm.get_status().await);
    integrity_checker::start_checker(&vm, "/root").await;

    create_migration(&sandbox, "partition", build_throttled_spec()).await;
    let target_ip = wait_for_transfer(&sandbox, "partition").await.target_pod_ip.unwrap();
    let firewall = Firewall::install_on_node(initial_status.node.as_ref().unwrap()).await;
    firewall.add_rule(&format!("ip saddr {} ip daddr {target_ip} drop", initial_status.pod_ip.unwrap())).await;
    let failed_status =
        wait_for_status(&sandbox, "partition", "failed", |status| status.phase.as_deref() == Some("Failed")).await;
    assert!(failed_status.message.is_some_and(|message| !message.is_empty()));
    drop(firewall);
    wait_for_deletion(&vm.pods, &failed_status.target_pod_name.unwrap()).await;

    let firewall = partition_at_switchover(&sandbox, &vm, "target").await;
    qemu_processes::list_for_vm(&sandbox, "vm")
        .into_iter()
        .filter(|qemu| qemu.is_migration_target())
        .for_each(qemu_processes::QemuProcess::kill_runner);
    let target_pod_name =
        wait_for_termination_reason(&sandbox, "target", "TargetFailed").await.target_pod_name.unwrap();
    drop(firewall);
    assert_eq!(vm.get_status().await.pod_name, initial_status.pod_name);
    integrity_checker::assert_intact(&vm).await;
    wait_for_deletion(&vm.pods, &target_pod_name).await;

    let firewall = partition_at_switchover(&sandbox, &vm, "controller").await;
    kill_leader(&sandbox).await;
    drop(firewall);
    wait_for_termination_reason(&sandbox, "controller", "Migrated").await;

    // A restarted kubelet reports the target as started regardless of its startup probe.
    create_migration(&sandbox, "kubelet", build_throttled_spec()).await;
    let target_node = wait_for_transfer(&sandbox, "kubelet").await.target_node.unwrap();
    run_xtask(&["node", "exec", &target_node, "--", "pkill", "-KILL", "--exact", "kubelet"]).await.unwrap_stdout();
    wait_for_termination_reason(&sandbox, "kubelet", "Migrated").await;
    integrity_checker::assert_intact(&vm).await;
    assert_eq!(vm.get_status().await.restart_count, 0);

    create_migration(&sandbox, "source", build_throttled_spec()).await;
    wait_for_transfer(&sandbox, "source").await;
    vm.signal_qemu("KILL").await;
    wait_for_status(&sandbox, "source", "failed", |status| status.phase.as_deref() == Some("Failed")).await;
    vm.wait_for_status("restarted", |status| status.restart_count == 1 && status.ready == Some(true)).await;
    detector.assert_no_concurrent_guests();
}
