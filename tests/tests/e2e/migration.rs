//! Live migration between the two nodes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::vm::{MigrationStage, condition};
use bellows_tests::cluster::{NODES, run_xtask};
use bellows_tests::migration::{
    create_migration, migrate_vm, wait_for_status, wait_for_termination_reason, wait_for_transfer,
};
use bellows_tests::network_namespace::run_in_control_plane;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{
    DEMO_DISK_IMAGE, Sandbox, Vm, disks, exec_in_container, get_timeout, integrity_checker, qemu_processes,
    wait_for_deletion, wait_until,
};
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

async fn run_ctr_images_on_all_nodes(arguments: &[&str]) {
    for node in NODES {
        run_xtask(&[&["node", "exec", node, "--", "ctr", "-n", "k8s.io", "images"], arguments].concat())
            .await
            .unwrap_stdout();
    }
}

fn connect_to_echo_server(address: &str) -> Option<BufReader<TcpStream>> {
    let stream = run_in_control_plane(|| TcpStream::connect((address, 7))).ok()?;
    stream.set_read_timeout(Some(get_timeout())).unwrap();
    Some(BufReader::new(stream))
}

fn send_echo(connection: &mut BufReader<TcpStream>, text: &str) -> String {
    writeln!(connection.get_mut(), "{text}").unwrap();
    connection.lines().next().unwrap().unwrap_or_else(|error| error.to_string())
}

/// Hotplugs a disk that is backed by the PVC `pvc_name`.
async fn hotplug_pvc(vm: &Vm, pvc_name: &str) {
    disks::set_disks(vm, &[json!(vm.get_object().await.spec.disks[0]), disks::build_mounted_disk(pvc_name)]).await;
    disks::wait_for_ready(vm, pvc_name).await;
}

#[tokio::test]
async fn a_scaled_guest_migrates_ten_times_with_its_memory_disks_and_connections() {
    let sandbox = Sandbox::new("migrations").await;
    let _volume = VolumeSpec::new_filesystem(64).create_pvc(&sandbox, "shared").await;
    let image = format!("localhost/bellows/{}:dev", sandbox.name);
    run_ctr_images_on_all_nodes(&["tag", DEMO_DISK_IMAGE, &image]).await;
    let spec = json!({
        "extraNetwork": { "enable": true },
        "disks": [{ "name": "scratch", "mountPath": "/scratch", "emptyDisk": { "size": "32Mi" } }],
        "guest": {
            "rootDisk": { "image": image },
            "cpus": { "max": 2 },
            "memorySlots": { "max": 4 },
            "ports": [{ "port": 7 }],
        },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    let spec = json!({ "selector": { "vm.neon.tech/name": "vm" }, "ports": [{ "port": 7 }] });
    let service: Service = sandbox.create_object(json!({ "metadata": { "name": "echo" }, "spec": spec })).await;
    vm.resize(json!(2), 4).await;
    vm.resize(json!(1), 3).await;
    hotplug_pvc(&vm, "shared").await;
    let initial_size = vm.get_guest_size().await;
    integrity_checker::start_checker(&vm, "/root /scratch /shared").await;
    vm.run_ssh("setsid nc -ll -p 7 -e cat </dev/null >/dev/null 2>&1 &").await;
    let overlay_address = vm.get_status().await.extra_net_ip.unwrap();
    let mut connection =
        wait_until("the echo server to accept a connection", async || connect_to_echo_server(&overlay_address)).await;
    run_ctr_images_on_all_nodes(&["tag", "--force", "localhost/bellows/neonvm-disk:dev", &image]).await;

    for iteration in 0..10 {
        let (migration_name, previous_status) = (format!("migration-{iteration}"), vm.get_status().await);
        let migration_status = migrate_vm(
            &sandbox,
            &migration_name,
            json!({ "incremental": iteration != 1, "allowPostCopy": iteration == 2 }),
        )
        .await;
        let current_status = vm.get_status().await;
        assert_eq!(
            (migration_status.source_node, &migration_status.target_pod_name),
            (previous_status.node.clone(), &current_status.pod_name)
        );
        assert_ne!(current_status.node, previous_status.node);
        assert_eq!((current_status.ready, current_status.restart_count), (Some(true), 0));
        assert_eq!(send_echo(&mut connection, &migration_name), migration_name);
    }
    vm.run_ssh("echo 3 >/proc/sys/vm/drop_caches").await;
    integrity_checker::assert_intact(&vm).await;
    let service_echo_command = format!("echo ping | nc -w 1 {} 7", service.spec.unwrap().cluster_ip.unwrap());
    wait_until("the Service to route to the guest", async || {
        (sandbox.run_in_client_pod(&service_echo_command).await.stdout == "ping\n").then_some(())
    })
    .await;

    assert_eq!(vm.get_guest_size().await, initial_size);
    vm.resize(json!(2), 2).await;
    assert_eq!(vm.get_guest_size().await, (2, initial_size.1 - 128));
    assert!(!vm.get_status().await.is_condition_true(condition::RESTART_REQUIRED));
    let owner_references = vm.get_pod().await.metadata.owner_references.unwrap();
    assert_eq!(
        Vec::from_iter(owner_references.iter().map(|owner| (&*owner.kind, owner.controller))),
        [("VirtualMachine", Some(true))]
    );
    run_ctr_images_on_all_nodes(&["remove", &image]).await;
}

#[tokio::test]
async fn a_failed_or_cancelled_migration_leaves_the_guest_on_the_source() {
    let sandbox = Sandbox::new("failed-migrations").await;
    create_migration(&sandbox, "missing-vm", json!({})).await;
    wait_for_termination_reason(&sandbox, "missing-vm", "NotFound").await;
    let spec = json!({
        "disks": [{ "name": "scratch", "mountPath": "/scratch", "emptyDisk": { "size": "8Mi" } }],
        "guest": { "memorySlots": { "max": 3 } },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    integrity_checker::start_checker(&vm, "/root /scratch").await;
    let (pod_name, throttled_spec) = (vm.get_pod_name().await, json!({ "maxBandwidth": "2Mi" }));

    create_migration(&sandbox, "no-matching-node", json!({ "nodeSelector": { "bellows.test/absent": "true" } })).await;
    let pending_status = wait_for_status(&sandbox, "no-matching-node", "unschedulable", |status| {
        status.reason.as_deref() == Some("Unschedulable")
    })
    .await;
    vm.pods.delete(&pending_status.target_pod_name.unwrap(), &Default::default()).await.unwrap();
    wait_for_termination_reason(&sandbox, "no-matching-node", "TargetFailed").await;

    create_migration(&sandbox, "killed", throttled_spec.clone()).await;
    let target_pod_name = wait_for_transfer(&sandbox, "killed").await.target_pod_name.unwrap();
    let readiness_arguments =
        ["get", "pod", &target_pod_name, "-o", "jsonpath={.status.conditions[?(@.type=='Ready')].status}"];
    assert_eq!(
        sandbox.run_kubectl(&readiness_arguments).await.unwrap_stdout(),
        "False",
        "the target pod {target_pod_name} must not be Ready during the transfer"
    );
    exec_in_container(&vm.pods, &target_pod_name, "neonvm-runner", &["pkill", "-KILL", "qemu-system"]).await;
    let killed_status =
        wait_for_status(&sandbox, "killed", "failed", |status| status.phase.as_deref() == Some("Failed")).await;
    assert!(
        killed_status.message.as_ref().is_some_and(|message| message.contains("QEMU was killed")),
        "{killed_status:?}"
    );

    create_migration(&sandbox, "cancelled", throttled_spec).await;
    let target_pod_name = wait_for_transfer(&sandbox, "cancelled").await.target_pod_name.unwrap();
    vm.request_size(json!(1), 3).await;
    assert_eq!(vm.wait_for_status("reconciled", |_| true).await.memory_size.unwrap().to_string(), "256Mi");
    sandbox.get_api::<VirtualMachineMigration>().delete("cancelled", &Default::default()).await.unwrap();
    let migration_record = vm.wait_for_resize().await.migration.unwrap();
    assert_eq!(
        (migration_record.stage, migration_record.reason.as_deref()),
        (MigrationStage::Failed, Some("Cancelled"))
    );
    wait_for_deletion(&vm.pods, &target_pod_name).await;
    assert_eq!(vm.get_pod_name().await, pod_name);
    integrity_checker::assert_intact(&vm).await;

    // A paused guest stays paused after a migration, here to the same node.
    vm.patch(json!({ "spec": { "paused": true } })).await;
    let node = vm.wait_for_status("paused", |status| status.is_condition_true(condition::PAUSED)).await.node.unwrap();
    let same_node_spec =
        json!({ "preventMigrationToSameHost": false, "nodeSelector": { "kubernetes.io/hostname": node } });
    assert_eq!(migrate_vm(&sandbox, "paused", same_node_spec).await.target_node.as_ref(), Some(&node));
    assert!(vm.get_status().await.is_condition_true(condition::PAUSED));
    vm.patch(json!({ "spec": { "paused": false } })).await;
    vm.wait_for_ready().await;
    integrity_checker::assert_intact(&vm).await;

    // Regression check: with less pluggable than base memory, an emulator that confuses the two regions aborts.
    let node = migrate_vm(&sandbox, "running", json!({})).await.target_node.unwrap();
    integrity_checker::assert_intact(&vm).await;

    let _volume = VolumeSpec::new_filesystem(16)
        .with_node(NODES[usize::from(node == NODES[1])])
        .create_pvc(&sandbox, "local")
        .await;
    hotplug_pvc(&vm, "local").await;
    assert_eq!(
        vm.wait_for_reason(condition::LIVE_MIGRATABLE, "DisksNotLiveMigratable").await,
        "PVC local is not ReadWriteMany"
    );
    create_migration(&sandbox, "local-pvc", json!({})).await;
    wait_for_termination_reason(&sandbox, "local-pvc", "DisksNotLiveMigratable").await;
}

#[tokio::test]
async fn a_target_that_cannot_load_the_guest_reports_qemus_error() {
    let sandbox = Sandbox::new("mismatch").await;
    let vm = sandbox.create_running_vm("vm", json!({ "enableQmpManual": true })).await;
    let unknown_device = json!({ "driver": "virtio-rng-pci", "bus": "extra", "addr": "0x1f" });
    let reply = qemu_processes::list_for_vm(&sandbox, "vm")[0]
        .execute_qmp(json!({ "execute": "device_add", "arguments": unknown_device }));
    assert_eq!(reply.unwrap()["return"], json!({}));

    create_migration(&sandbox, "migration", json!({})).await;
    let failed_status =
        wait_for_status(&sandbox, "migration", "failed", |status| status.phase.as_deref() == Some("Failed")).await;
    let message = failed_status.message.unwrap();
    assert!(message.contains("Unknown savevm section") && message.contains("virtio-rng"), "{message}");
    assert_eq!(vm.run_ssh("echo running").await, "running");
}
