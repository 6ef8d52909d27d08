//! Whether the cost of VMs that share a read-only PVC is linear in their number, from their creation to their deletion
//! with their namespace. The smaller run is the baseline of the larger.

use std::time::Duration;

use bellows_shared::vm::VirtualMachine;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, controller};
use kube::api::ListParams;
use serde_json::json;
use tokio::time::sleep;

use super::RECONCILE_COUNT_METRIC;
use super::audit::{self, AuditLog};
use super::fleet::{Creator, Fleet, run_with_timeout};
use crate::process::Process;
use crate::report::Row;

const SMALL_VM_COUNT: usize = 50;
const LARGE_VM_COUNT: usize = 500;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct Cost {
    reconcile_count: f64,
    request_count: f64,
    cpu_seconds: f64,
    /// The part of `request_count` after the namespace's deletion.
    deletion_request_count: f64,
}

pub async fn measure_sharing() -> Vec<Row> {
    let small_run_cost = measure_cost(SMALL_VM_COUNT).await;
    let large_run_cost = measure_cost(LARGE_VM_COUNT).await;
    let build_row = |description: &str, unit, get_value: fn(&Cost) -> f64| {
        let row_description =
            format!("{description} for {LARGE_VM_COUNT} VMs that share a read-only PVC, vs. {SMALL_VM_COUNT}");
        Row::new(row_description, get_value(&large_run_cost), unit)
            .with_baseline(get_value(&small_run_cost))
            .with_target("12x")
    };
    let requests_per_vm = large_run_cost.deletion_request_count / LARGE_VM_COUNT as f64;
    vec![
        build_row("Reconciles", "", |cost| cost.reconcile_count),
        build_row("API requests", "", |cost| cost.request_count),
        build_row("Controller CPU", "s", |cost| cost.cpu_seconds),
        Row::new("API requests for each running VM of a terminating namespace", requests_per_vm, "").with_target("12"),
    ]
}

async fn measure_cost(vm_count: usize) -> Cost {
    let sandbox = Sandbox::new("sharing").await;
    let _volume = VolumeSpec::new_filesystem(8).create_pvc(&sandbox, "shared").await;
    let disks = json!([{ "name": "shared", "readOnly": true, "persistentVolumeClaim": { "claimName": "shared" } }]);
    let fleet = Fleet::with_capacity(&sandbox, vm_count).await.with_disks(disks);
    let leader = Process::from_pod(&controller::get_leader().await);
    let initial_reconcile_count = controller::get_metric(RECONCILE_COUNT_METRIC).await;
    let initial_cpu_time = leader.read_cpu_time();
    let mut audit_log = AuditLog::from_now();

    fleet.create_vms(Creator::Bellows, vm_count).await;
    fleet.run_pods().await;
    let start_request_count =
        audit::count_requests("requests until Ready", &audit_log.collect_until_idle(&sandbox.name).await);

    sandbox.run_kubectl(&["delete", "namespace", &sandbox.name, "--wait=false"]).await.unwrap_stdout();
    let vms = sandbox.get_api::<VirtualMachine>();
    run_with_timeout("the VMs to be deleted", async {
        while !vms.list_metadata(&ListParams::default().limit(1)).await.unwrap().items.is_empty() {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
    let deletion_request_count =
        audit::count_requests("requests during deletion", &audit_log.collect_until_idle(&sandbox.name).await);
    Cost {
        reconcile_count: controller::get_metric(RECONCILE_COUNT_METRIC).await - initial_reconcile_count,
        request_count: start_request_count + deletion_request_count,
        cpu_seconds: (leader.read_cpu_time() - initial_cpu_time).as_secs_f64(),
        deletion_request_count,
    }
}
