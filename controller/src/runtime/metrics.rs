//! Prometheus metrics. None has a per-VM label, so cardinality does not grow with the cluster.

use std::time::Instant;

use bellows_shared::vm::{Phase, VirtualMachine, VirtualMachineStatus};
use jiff::Timestamp;
use kube::ResourceExt;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub struct Metrics {
    registry: Registry,
    pub is_leader: Gauge,
    pub qmp_command_count: Counter,
    creation_to_pod_duration: Histogram,
    pod_to_running_duration: Histogram,
    creation_to_running_duration: Histogram,
    resize_duration: Histogram,
    reconcile_duration: Histogram,
    /// A gauge, because a counter would append `_total` to NeonVM's metric name.
    restart_count: Gauge,
    failing_vm_count: Gauge,
    autoscaling_decision_count: Family<[(&'static str, String); 1], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn register_metric<M: Metric + Clone>(
            registry: &mut Registry,
            metric_name: &str,
            help_text: &str,
            metric: M,
        ) -> M {
            registry.register(metric_name, help_text, metric.clone());
            metric
        }
        let mut registry = Registry::default();
        let mut register_histogram = |metric_name, help_text| {
            register_metric(&mut registry, metric_name, help_text, Histogram::new(exponential_buckets(0.001, 2.0, 20)))
        };
        Self {
            creation_to_pod_duration: register_histogram(
                "vm_creation_to_runner_creation_duration_seconds",
                "Time from a VM's creation to the creation of its first runner pod",
            ),
            pod_to_running_duration: register_histogram(
                "vm_runner_creation_to_vm_running_duration_seconds",
                "Time from a runner pod's creation until its guest has booted",
            ),
            creation_to_running_duration: register_histogram(
                "vm_creation_to_vm_running_duration_seconds",
                "Time from a VM's creation until its guest has booted",
            ),
            resize_duration: register_histogram(
                "vm_scaling_duration_seconds",
                "Time from observing a new size until the guest has that size",
            ),
            reconcile_duration: register_histogram(
                "reconcile_duration_seconds",
                "Duration of one reconcile of a VM, including its writes",
            ),
            restart_count: register_metric(
                &mut registry,
                "vm_restarts_count",
                "Number of VM restarts by this process",
                Gauge::default(),
            ),
            failing_vm_count: register_metric(
                &mut registry,
                "reconcile_failing_objects",
                "Number of VMs whose last reconcile failed",
                Gauge::default(),
            ),
            autoscaling_decision_count: register_metric(
                &mut registry,
                "bellows_autoscaling_decisions",
                "Number of changes of status.autoscaling, by their reason",
                Family::default(),
            ),
            is_leader: register_metric(
                &mut registry,
                "bellows_leader",
                "Whether this replica is the leader",
                Gauge::default(),
            ),
            qmp_command_count: register_metric(
                &mut registry,
                "bellows_qmp_commands",
                "Number of QMP commands sent to runners",
                Counter::default(),
            ),
            registry,
        }
    }
}

/// Calls the closure when dropped.
pub struct DropGuard(Box<dyn Fn() + Send + Sync>);

impl Drop for DropGuard {
    fn drop(&mut self) {
        self.0();
    }
}

impl Metrics {
    pub fn encode_text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string succeeds");
        text
    }

    pub fn start_reconcile_timer(&self) -> DropGuard {
        let (histogram, start_time) = (self.reconcile_duration.clone(), Instant::now());
        DropGuard(Box::new(move || histogram.observe(start_time.elapsed().as_secs_f64())))
    }

    pub fn track_failing_vm(&self) -> DropGuard {
        let failing_vm_count = self.failing_vm_count.clone();
        failing_vm_count.inc();
        DropGuard(Box::new(move || _ = failing_vm_count.dec()))
    }

    pub fn record_resize(&self, started_at: Timestamp, now: Timestamp) {
        self.resize_duration.observe(now.duration_since(started_at).as_secs_f64());
    }

    pub fn record_pod_creation(&self, vm: &VirtualMachine) {
        if is_first_run(vm) {
            observe_elapsed_time(&self.creation_to_pod_duration, vm.creation_timestamp().map(|time| time.0));
        }
    }

    pub fn record_status_change(&self, vm: &VirtualMachine, new_status: &VirtualMachineStatus) {
        let Some(old_status) = &vm.status else { return };
        if let Some(decision) =
            new_status.autoscaling.as_ref().filter(|_| old_status.autoscaling != new_status.autoscaling)
        {
            self.autoscaling_decision_count.get_or_create(&[("reason", decision.reason.clone())]).inc();
        }
        self.restart_count.inc_by((new_status.restart_count - old_status.restart_count).into());
        if old_status.get_phase_transition_time(Phase::Running).is_none()
            && new_status.get_phase_transition_time(Phase::Running).is_some()
        {
            observe_elapsed_time(
                &self.pod_to_running_duration,
                new_status.get_phase_transition_time(Phase::Pending).map(|time| time.0),
            );
            if is_first_run(vm) {
                observe_elapsed_time(&self.creation_to_running_duration, vm.creation_timestamp().map(|time| time.0));
            }
        }
    }
}

fn is_first_run(vm: &VirtualMachine) -> bool {
    vm.status.as_ref().is_none_or(|status| status.restart_count == 0 && status.last_exit.is_none())
}

fn observe_elapsed_time(histogram: &Histogram, start_time: Option<Timestamp>) {
    if let Some(start_time) = start_time {
        histogram.observe(Timestamp::now().duration_since(start_time).as_secs_f64());
    }
}
