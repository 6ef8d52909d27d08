//! Thousands of VMs, on the real API server, webhook and controller, with simulated nodes and runners.
//!
//! The VMs are created in five batches. A batch's pods stay pending until all exist, as in the baseline, and then run.
//! The first and the last batch are compared, and one VM is resized continuously during the other three.
//!
//! The benchmark does not wait for the deletion of its objects, which takes minutes, so it runs last.

mod audit;
mod fleet;
mod meter;
mod nodes;
mod probe;
mod runners;
mod shadow_kind;
pub mod sharing;

use std::cell::Cell;
use std::time::{Duration, Instant};

use bellows_shared::vm::VirtualMachine;
use bellows_tests::cluster::SYSTEM_NAMESPACE;
use bellows_tests::release::{self, CONTROLLER_DEPLOYMENT};
use bellows_tests::{Sandbox, controller, wait_for_object};
use futures::future::join_all;
use futures::{FutureExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, WatchEvent, WatchParams};
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use self::audit::{AuditLog, Request};
use self::fleet::{CLIENT_COUNT, Creator, Fleet, run_with_timeout, wait_for_count};
use self::meter::{Cost, Meter};
use self::probe::{ACTIONS, Probe, Samples};
use self::shadow_kind::{Recording, ShadowKind};
use crate::process::Process;
use crate::report::{Row, compute_percentile_ms};

pub const MIN_VM_COUNT: i64 = 50;
const BATCH_COUNT: usize = 5;
const BASELINE_RESIZE_COUNT: usize = 100;
const RECONCILE_COUNT_METRIC: &str = "reconcile_duration_seconds_count";
const IDLE_DURATION: Duration = Duration::from_secs(20);

struct ScaleRun<'a> {
    sandbox: &'a Sandbox,
    fleet: Fleet<'a>,
    meter: Meter,
    /// The number of VMs in a batch.
    batch_size: usize,
    rows: Vec<Row>,
}

pub async fn measure_scale(vm_count: usize) -> Vec<Row> {
    // Restart the controller, so that its RSS excludes the heap of earlier benchmarks.
    release::restart_deployment(CONTROLLER_DEPLOYMENT).await;
    let (sandbox, meter) = (Sandbox::new("scale").await, Meter::new().await);
    let leader = Process::from_pod(&controller::get_leader().await);
    let (schema_kind, schemaless_kind) =
        tokio::join!(ShadowKind::with_vm_schema(&sandbox), ShadowKind::without_schema(&sandbox));
    let fleet = Fleet::with_capacity(&sandbox, vm_count).await.with_autoscaling();
    let mut run = ScaleRun { sandbox: &sandbox, fleet, meter, batch_size: vm_count / BATCH_COUNT, rows: Vec::new() };

    run.add_row(Row::new("Controller RSS, no VMs", leader.read_resident_mib(), "MiB").with_target("20"));
    run.add_row(Row::new("Controller anonymous RSS, no VMs", leader.read_anonymous_mib(), "MiB"));
    run.measure_real_guest().await;
    let mut probe = Probe::start(&sandbox).await;
    let baseline_operation_times = probe.measure_operations().await;
    let mut idle_samples = Samples::default();
    for _ in 0..BASELINE_RESIZE_COUNT {
        probe.take_sample(&mut idle_samples).await;
    }

    run.fleet.create_vms(Creator::Bellows, 1).await;
    let recording = Recording::from_vm(&sandbox, &run.fleet.get_last_vm_name()).await;
    let [schema_creator, schemaless_creator] =
        [&schema_kind, &schemaless_kind].map(|shadow_kind| Creator::BareClient(shadow_kind, &recording));
    run.measure_single_creates(schema_creator).await;
    let baseline_cost = run.measure_baseline(schema_creator, schemaless_creator, &leader).await;
    run.measure_batches(&baseline_cost, &mut probe, &idle_samples).await;

    let running_vm_count = run.fleet.get_vm_count();
    run.add_row(
        Row::new(format!("Controller RSS, {running_vm_count} running"), leader.read_resident_mib(), "MiB")
            .with_target("200"),
    );
    run.measure_idle_cost().await;
    for ((action, loaded_times), baseline_times) in
        ACTIONS.iter().zip(probe.measure_operations().await).zip(baseline_operation_times)
    {
        let row = Row::new(
            format!("{action} latency with {running_vm_count} VMs, vs. a single VM, p50"),
            compute_percentile_ms(&loaded_times, 50),
            "ms",
        );
        run.add_row(row.with_baseline(compute_percentile_ms(&baseline_times, 50)));
    }
    run.measure_autoscaling().await;
    run.measure_leader_change(&mut probe).await;

    // Delete the namespace before the nodes; otherwise its VMs would be restarted.
    sandbox.run_kubectl(&["delete", "namespace", &sandbox.name, "--wait=false"]).await.unwrap_stdout();
    run.rows
}

fn filter_writes(requests: &[Request]) -> impl Iterator<Item = &Request> {
    requests.iter().filter(|request| request.is_write())
}

impl ScaleRun<'_> {
    /// Also prints the row immediately, so that a run that fails later still reports partial results.
    fn add_row(&mut self, row: Row) {
        eprintln!("  {row}");
        self.rows.push(row);
    }

    /// Counts API writes on a real node, because a simulated node merges the pod's startup stages.
    async fn measure_real_guest(&mut self) {
        let mut audit_log = AuditLog::from_now();
        let vm = self.sandbox.create_running_vm("real", json!({})).await;
        let requests = audit_log.collect_until_idle(&self.sandbox.name).await;
        let pod_write_index =
            requests.iter().position(|request| request.is_write() && request.object_ref.resource == "pods");
        let write_count_until_pod =
            audit::count_requests("writes until pod creation", filter_writes(&requests[..=pod_write_index.unwrap()]));
        self.add_row(
            Row::new("API writes for a real guest, until pod creation", write_count_until_pod, "").with_target("4"),
        );
        let write_count_until_ready = audit::count_requests("writes until Ready", filter_writes(&requests));
        self.add_row(
            Row::new("API writes for a real guest, until Ready", write_count_until_ready, "").with_target("8"),
        );

        let measure_kilobytes = |json: serde_json::Value| json.to_string().len() as f64 / 1000.0;
        let mut stored_vm = vm.get_object().await;
        let total_kilobytes = measure_kilobytes(json!(stored_vm));
        stored_vm.metadata.managed_fields = None;
        self.add_row(
            Row::new("Running VM object size, vs. without managedFields", total_kilobytes, "kB")
                .with_baseline(measure_kilobytes(json!(stored_vm))),
        );
        self.add_row(Row::new(
            "Running VM status size (sent in full in each patch)",
            measure_kilobytes(json!(stored_vm.status)),
            "kB",
        ));
        self.add_row(Row::new("VirtualMachine CRD size", measure_kilobytes(json!(VirtualMachine::crd())), "kB"));
        vm.delete().await;
    }

    async fn measure_single_creates(&mut self, baseline_creator: Creator<'_>) {
        let mut creation_times = [Vec::new(), Vec::new()];
        let (round_count, initial_webhook_seconds) =
            ((self.batch_size / 2).min(50), meter::read_webhook_seconds(self.sandbox).await);
        for _ in 0..round_count {
            for (creator, creation_times) in [Creator::Bellows, baseline_creator].into_iter().zip(&mut creation_times) {
                creation_times.push(self.fleet.create_vms(creator, 1).await);
                // Wait for the Event that is written after the pod's creation.
                sleep(Duration::from_millis(30)).await;
            }
        }
        let [bellows_ms, baseline_ms] = creation_times.map(|creation_times| compute_percentile_ms(&creation_times, 50));
        self.add_row(
            Row::new("Latency from VM creation to pod creation, p50", bellows_ms, "ms")
                .with_baseline(baseline_ms)
                .with_target("1.3x; goal 35"),
        );
        let webhook_ms =
            1000.0 * (meter::read_webhook_seconds(self.sandbox).await - initial_webhook_seconds) / round_count as f64;
        self.add_row(Row::new("Total latency of a VM's three webhook calls at the API server, mean", webhook_ms, "ms"));
        self.run_pods_until_idle().await;
    }

    /// Bellows does not own the baseline's pods and Secrets, so this also measures the cost of unrelated objects.
    async fn measure_baseline(
        &mut self,
        schema_creator: Creator<'_>,
        schemaless_creator: Creator<'_>,
        leader: &Process,
    ) -> Cost {
        let (batch_size, schemaless_count) = (self.batch_size, self.batch_size.div_ceil(4));
        let (idle_cost, resident_mib) =
            (self.meter.measure_cost(sleep(IDLE_DURATION / 4)).await, leader.read_resident_mib());
        let baseline_cost = self.meter.measure_cost(self.fleet.create_vms(schema_creator, batch_size)).await;
        let objects_description = format!("{batch_size} unrelated pods and {} Secrets", 2 * batch_size);
        let row = Row::new(
            format!("Bellows CPU while {objects_description} are created, vs. idle"),
            baseline_cost.to_core_percent(),
            "%",
        );
        self.add_row(row.with_baseline(idle_cost.to_core_percent()));
        self.add_row(
            Row::new("Controller RSS after the unrelated objects, vs. before", leader.read_resident_mib(), "MiB")
                .with_baseline(resident_mib),
        );

        let schemaless_cost =
            self.meter.measure_cost(self.fleet.create_vms(schemaless_creator, schemaless_count)).await;
        let compute_ms_per_vm =
            |cost: &Cost, object_count: usize| 1000.0 * cost.api_server_cpu_seconds / object_count as f64;
        let row = Row::new(
            "API server CPU for a VM's replayed writes, vs. with no schema",
            compute_ms_per_vm(&baseline_cost, batch_size),
            "ms",
        );
        self.add_row(row.with_baseline(compute_ms_per_vm(&schemaless_cost, schemaless_count)));
        baseline_cost
    }

    async fn measure_batches(&mut self, baseline_cost: &Cost, probe: &mut Probe<'_>, idle_samples: &Samples) {
        let (batch_size, mut audit_log) = (self.batch_size, AuditLog::from_now());
        let (pod_creation_cost, first_batch_cost) = self.measure_batch().await;
        let row = Row::new(
            format!("{batch_size} VMs from {CLIENT_COUNT} clients, time until all pods exist"),
            pod_creation_cost.elapsed_seconds,
            "s",
        );
        self.add_row(row.with_baseline(baseline_cost.elapsed_seconds).with_target("1.3x; goal 30"));
        self.add_row(
            Row::new("Bellows CPU for the first batch's pods", pod_creation_cost.bellows_cpu_seconds, "s")
                .with_target("6"),
        );
        self.add_row(
            Row::new("API server CPU for the first batch's pods", pod_creation_cost.api_server_cpu_seconds, "s")
                .with_baseline(baseline_cost.api_server_cpu_seconds),
        );
        let write_count = audit::count_requests(
            "writes for the first batch",
            filter_writes(&audit_log.collect_until_idle(&self.sandbox.name).await),
        );
        self.add_row(
            Row::new("API writes per VM of the first batch, until Ready", write_count / batch_size as f64, "")
                .with_target("8"),
        );

        let mut loaded_samples = Samples::default();
        for _ in 2..BATCH_COUNT {
            let is_finished = Cell::new(false);
            let probe_loop = async {
                while !is_finished.get() {
                    probe.take_sample(&mut loaded_samples).await;
                }
            };
            tokio::join!(
                probe_loop,
                self.fleet.create_vms(Creator::Bellows, batch_size).map(|_| is_finished.set(true))
            );
            self.fleet.run_pods().await;
        }
        for (description, loaded_samples, idle_samples, target) in [
            ("Resize latency", &loaded_samples.resize_times, &idle_samples.resize_times, "3x"),
            ("ConfigMap write latency", &loaded_samples.write_times, &idle_samples.write_times, ""),
        ] {
            let row = Row::new(
                format!("{description} during batch creation, vs. idle, p99"),
                compute_percentile_ms(loaded_samples, 99),
                "ms",
            );
            self.add_row(row.with_baseline(compute_percentile_ms(idle_samples, 99)).with_target(target));
        }

        self.run_pods_until_idle().await;
        let (_, last_batch_cost) = self.measure_batch().await;
        let row = Row::new(
            format!("Bellows CPU for the fifth batch of {batch_size} VMs until Ready, vs. the first"),
            last_batch_cost.bellows_cpu_seconds,
            "s",
        );
        self.add_row(row.with_baseline(first_batch_cost.bellows_cpu_seconds).with_target("1.1x"));
    }

    /// Returns the cost until all pods exist, and the cost of the whole batch.
    async fn measure_batch(&self) -> (Cost, Cost) {
        let mut pod_creation_cost = None;
        let batch_measurement = self.meter.measure_cost(async {
            pod_creation_cost =
                Some(self.meter.measure_cost(self.fleet.create_vms(Creator::Bellows, self.batch_size)).await);
            self.run_pods_until_idle().await;
        });
        let total_cost = batch_measurement.await;
        (pod_creation_cost.unwrap(), total_cost)
    }

    async fn run_pods_until_idle(&self) {
        self.fleet.run_pods().await;
        AuditLog::from_now().collect_until_idle(&self.sandbox.name).await;
    }

    /// Kubernetes's disruption controller can lag by minutes, and the controller's watch receives each of its writes.
    async fn wait_for_budget_statuses(&self) {
        let budgets = self.sandbox.get_api::<PodDisruptionBudget>();
        let list = budgets.list_metadata(&ListParams::default().limit(1)).await.unwrap();
        let mut resource_version = list.metadata.resource_version.unwrap();
        // A watch ends after its timeout, so one without a change shows that the writes have stopped.
        loop {
            let watch_params = WatchParams::default().timeout(5).disable_bookmarks();
            let events = budgets.watch_metadata(&watch_params, &resource_version).await.unwrap();
            match events.try_collect::<Vec<_>>().await.unwrap().pop() {
                Some(WatchEvent::Modified(budget)) => resource_version = budget.resource_version().unwrap(),
                None => return,
                Some(event) => panic!("unexpected PodDisruptionBudget watch event: {event:?}"),
            }
        }
    }

    async fn measure_idle_cost(&mut self) {
        self.wait_for_budget_statuses().await;
        let mut audit_log = AuditLog::from_now();
        let initial_reconcile_count = controller::get_metric(RECONCILE_COUNT_METRIC).await;
        let cost = self.meter.measure_cost(sleep(IDLE_DURATION)).await;
        let reconcile_count = controller::get_metric(RECONCILE_COUNT_METRIC).await - initial_reconcile_count;
        self.add_row(
            Row::new(format!("Reconciles in {IDLE_DURATION:?} with idle VMs"), reconcile_count, "").with_target("0"),
        );
        self.add_row(
            Row::new("Bellows CPU with idle VMs, of one core", cost.to_core_percent(), "%").with_target("0.5"),
        );
        let request_count = audit::count_requests("requests at idle", &audit_log.read_new_requests());
        self.add_row(
            Row::new(
                format!("Requests in {IDLE_DURATION:?} with idle VMs, excluding Leases and watches"),
                request_count,
                "",
            )
            .with_target("0"),
        );
    }

    /// A tenth of the VMs become busy, evenly spread over one minute.
    async fn measure_autoscaling(&mut self) {
        let mut runners = self.fleet.get_kubelet().runners.list_autoscaled_runners();
        runners.truncate(runners.len() / 10);
        let interval = Duration::from_secs(60) / runners.len() as u32;
        let scale_up_times = join_all((0..).zip(&runners).map(async |(index, runner)| {
            sleep(interval * index).await;
            let start_time = Instant::now();
            run_with_timeout("a simulated guest's scale-up", runner.saturate_cpus()).await;
            start_time.elapsed()
        }))
        .await;
        for (percent, target) in [(50, ""), (99, "1 s")] {
            let description = format!("From demand to CPUs online, {} VMs in a minute, p{percent}", runners.len());
            self.add_row(
                Row::new(description, compute_percentile_ms(&scale_up_times, percent), "ms").with_target(target),
            );
        }
    }

    async fn measure_leader_change(&mut self, probe: &mut Probe<'_>) {
        self.run_pods_until_idle().await;
        let (client, old_leader) = (&self.sandbox.client, controller::get_leader().await.name_any());
        let (mut audit_log, session_count) =
            (AuditLog::from_now(), self.fleet.get_kubelet().runners.session_count.subscribe());
        let expected_count = *session_count.borrow() + self.fleet.get_vm_count() + 1;

        Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE)
            .delete(&old_leader, &DeleteParams::default())
            .await
            .unwrap();
        let is_released = |lease: &Lease| json!(lease.spec)["holderIdentity"] != old_leader;
        wait_for_object(
            &Api::namespaced(client.clone(), SYSTEM_NAMESPACE),
            CONTROLLER_DEPLOYMENT,
            "released",
            is_released,
        )
        .await;
        let start_time = Instant::now();
        let resize_time = probe.measure_resize().await;
        self.add_row(
            Row::new("Resize latency during a leader change", resize_time.as_secs_f64(), "s").with_target("5"),
        );
        wait_for_count("runner connections", session_count, expected_count).await;
        self.add_row(Row::new(
            "Time until the new leader is connected to every runner",
            start_time.elapsed().as_secs_f64(),
            "s",
        ));

        let requests = audit_log.collect_until_idle(&self.sandbox.name).await;
        let other_vm_writes =
            filter_writes(&requests).filter(|request| !request.object_ref.name.starts_with(probe::VM_NAME));
        self.add_row(
            Row::new(
                "API writes by the new leader for unchanged VMs",
                audit::count_requests("writes by the new leader", other_vm_writes),
                "",
            )
            .with_target("0"),
        );
        let resident_mib = Process::from_pod(&controller::get_leader().await).read_resident_mib();
        self.add_row(Row::new("Controller RSS after a leader change", resident_mib, "MiB").with_target("200"));
    }
}
