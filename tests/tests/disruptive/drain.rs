//! Evictions, and draining a node.

use bellows_shared::vm::{VirtualMachine, condition};
use bellows_tests::cluster::{NODES, run_command, run_kubectl, run_kubectl_blocking};
use bellows_tests::release::{Outage, WEBHOOK_DEPLOYMENT};
use bellows_tests::{Output, Sandbox, format_timeout_flag, wait_for_deletion, wait_until};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;

struct UncordonGuard;

impl Drop for UncordonGuard {
    fn drop(&mut self) {
        run_kubectl_blocking(&[&["uncordon"][..], &NODES].concat());
    }
}

/// A node's taint with the effect NoSchedule, which is removed on drop.
struct TaintGuard(String, &'static str);

impl TaintGuard {
    async fn add_taint(node_name: String, key: &'static str) -> Self {
        run_kubectl(&["taint", "node", &node_name, &format!("{key}:NoSchedule")]).await.unwrap_stdout();
        Self(node_name, key)
    }
}

impl Drop for TaintGuard {
    fn drop(&mut self) {
        run_kubectl_blocking(&["taint", "node", &self.0, &format!("{}-", self.1)]);
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn a_node_autoscalers_taint_starts_a_migration_without_an_eviction() {
    let sandbox = Sandbox::new("autoscaler").await;
    let vm = sandbox.create_running_vm("vm", json!({})).await;
    vm.run_ssh("echo marker >/file").await;
    for taint_key in ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"] {
        let source_node = vm.get_status().await.node.unwrap();
        let _taint_guard = TaintGuard::add_taint(source_node.clone(), taint_key).await;
        vm.wait_for_status("on another node", |status| {
            status.node.as_ref().is_some_and(|node| *node != source_node) && status.get_active_migration().is_none()
        })
        .await;
    }
    assert_eq!(vm.run_ssh("cat /file").await, "marker");
}

async fn evict_pod(sandbox: &Sandbox, pod_name: &str) -> Output {
    let eviction_path = format!("/api/v1/namespaces/{}/pods/{pod_name}/eviction", sandbox.name);
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod_name } });
    run_command("kubectl", &["create", "--raw", &eviction_path, "--filename=-"], &eviction.to_string()).await
}

#[tokio::test]
async fn a_drain_migrates_three_vms_within_the_limits_and_kills_none_while_the_webhook_is_down() {
    let (sandbox, _uncordon_guard) = (Sandbox::new("drain").await, UncordonGuard);
    run_kubectl(&["cordon", NODES[1]]).await.unwrap_stdout();
    let eviction_strategies = [("a", None), ("b", Some("LiveMigrate")), ("c", Some("LiveMigrateIfPossible"))];
    let vms = join_all(
        eviction_strategies
            .map(|(vm_name, strategy)| sandbox.create_running_vm(vm_name, json!({ "evictionStrategy": strategy }))),
    )
    .await;
    let pod_name = vms[0].get_pod_name().await;
    let get_rejection = async || {
        let rejection = evict_pod(&sandbox, &pod_name).await;
        assert!(!rejection.success);
        Some(rejection.stderr).filter(|message| message.contains("no other node can run it"))
    };
    let rejection = wait_until("the reason for the blocked eviction", get_rejection).await;
    assert!(rejection.contains("unschedulable") && rejection.contains("spec.evictionStrategy to None"), "{rejection}");
    sandbox.run_kubectl(&["delete", "virtualmachinemigrations", &format!("evacuate-{pod_name}")]).await.unwrap_stdout();
    vms[0].wait_for_status("back in phase Running", |status| status.get_active_migration().is_none()).await;

    run_kubectl(&["uncordon", NODES[1]]).await.unwrap_stdout();
    for vm in &vms {
        vm.run_ssh("echo marker >/file").await;
        assert!(vm.get_status().await.is_condition_true(condition::LIVE_MIGRATABLE));
    }

    let (mut migrating_vm_names, mut max_concurrent_migrations) = (std::collections::BTreeSet::new(), 0);
    let migration_counter = watcher(sandbox.get_api::<VirtualMachine>(), Default::default())
        .applied_objects()
        .into_stream()
        .for_each(|vm| {
            let vm = vm.unwrap();
            match vm.status.as_ref().and_then(|status| status.get_active_migration()) {
                Some(_) => migrating_vm_names.insert(vm.name_any()),
                None => migrating_vm_names.remove(&vm.name_any()),
            };
            max_concurrent_migrations = max_concurrent_migrations.max(migrating_vm_names.len());
            async {}
        });
    let drain_arguments = [
        "drain",
        NODES[0],
        "--pod-selector=vm.neon.tech/name in (a,b,c)",
        "--delete-emptydir-data",
        &format_timeout_flag(),
    ];
    tokio::select! {
        output = run_kubectl(&drain_arguments) => drop(output.unwrap_stdout()),
        () = migration_counter => unreachable!("a watch stream never ends"),
    }
    assert_eq!(max_concurrent_migrations, 2, "the limit is two outbound migrations per node");
    for vm in &vms {
        let status = vm.wait_for_ready().await;
        assert_eq!((status.node.as_deref(), status.restart_count), (Some(NODES[1]), 0));
        assert_eq!(vm.run_ssh("cat /file").await, "marker");
    }
    run_kubectl(&["uncordon", NODES[0]]).await.unwrap_stdout();

    sandbox.run_in_client_pod("true").await.unwrap_stdout();
    let budgets = sandbox.get_api::<PodDisruptionBudget>();
    let is_budget_synced = async || json!(budgets.get("bellows-a").await.unwrap().status)["desiredHealthy"] == 1;
    wait_until("the PodDisruptionBudget to report desiredHealthy=1", async || is_budget_synced().await.then_some(()))
        .await;
    let _outage = Outage::start(WEBHOOK_DEPLOYMENT).await;
    let eviction_output = evict_pod(&sandbox, &vms[0].get_pod_name().await).await;
    assert!(eviction_output.stderr.contains("disruption budget"), "{eviction_output:?}");
    evict_pod(&sandbox, "client").await.unwrap_stdout();
    wait_for_deletion(&vms[0].pods, "client").await;
    assert_eq!(vms[0].run_ssh("cat /file").await, "marker");
}
