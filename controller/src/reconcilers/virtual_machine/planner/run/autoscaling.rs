//! Applies the autoscaling policy to the guest's reported demand, and sets `status.autoscaling`.

use bellows_protocol::autoscaling::SetAutoscaling;
use bellows_shared::autoscaling::{AutoscalingPolicy, resolve_policy};
use bellows_shared::run_config::RunConfig;
use bellows_shared::vm::{AutoscalingStatus, GuestSize};

use crate::model::autoscaler::Autoscaler;
use crate::model::{Cause, DesiredState, Reason, RunnerPod, RunnerReport};
use crate::reconcilers::virtual_machine::planner::builder::{PlanBuilder, truncate_message};
use crate::reconcilers::virtual_machine::planner::migration;
use crate::reconcilers::virtual_machine::planner::scaling::ResizeStatus;

pub struct AutoscalingDecision {
    pub autoscaler: Box<Autoscaler>,
    pub requested_size: GuestSize,
    current_size: GuestSize,
    /// The policy, or why the guest keeps its size.
    policy: Result<AutoscalingPolicy, Cause>,
}

/// Returns `None` if the VM is not autoscaled. Sets `desired_state.autoscaling`.
pub fn decide_size(
    builder: &mut PlanBuilder,
    autoscaler: Option<Box<Autoscaler>>,
    run_config: &RunConfig,
    report: &RunnerReport,
    current_size: GuestSize,
    desired_state: &mut DesiredState,
) -> Option<AutoscalingDecision> {
    let now = builder.observed.now;
    let runner_state = report.state.autoscaling;
    let policy = resolve_policy(builder.vm, run_config.size, &builder.observed.config)
        .map_err(|error| Cause::new(Reason::InvalidAnnotation, error.to_string()))
        .transpose();
    let max_memory_bytes = policy.as_ref().and_then(|policy| Some(policy.as_ref().ok()?.memory.end().0));
    let settings = SetAutoscaling { max_memory_bytes, is_resize_suspended: false };
    desired_state.autoscaling = runner_state.filter(|state| state.settings != settings).map(|_| settings);
    let Some(policy) = policy else {
        builder.status.autoscaling = None;
        return None;
    };
    let policy = policy.and_then(|policy| {
        let message = "the guest was started by a release without autoscaling; restart the VM";
        runner_state.map(|_| policy).ok_or_else(|| Cause::new(Reason::RunnerUnsupported, message))
    });
    let mut autoscaler = autoscaler.unwrap_or_else(|| Box::new(create_autoscaler(builder, run_config, current_size)));
    let requested_size = match &policy {
        Ok(policy) => {
            let demand = runner_state.and_then(|state| state.demand);
            autoscaler.decide_size(policy, demand, current_size, now, &mut builder.timer)
        }
        Err(_) => autoscaler.get_desired_size(),
    };
    Some(AutoscalingDecision { autoscaler, requested_size, current_size, policy })
}

/// Returns the command that tells the runner of an autoscaled guest that it is not resized during a migration.
pub fn build_suspend_command(report: &RunnerReport) -> Option<SetAutoscaling> {
    let settings = report.state.autoscaling?.settings;
    (settings.max_memory_bytes.is_some() && !settings.is_resize_suspended)
        .then_some(SetAutoscaling { is_resize_suspended: true, ..settings })
}

/// Continues from `status.autoscaling` after a leader change or a migration. Otherwise starts at the spec's `use`.
fn create_autoscaler(builder: &PlanBuilder, run_config: &RunConfig, current_size: GuestSize) -> Autoscaler {
    let mut last_decision = Cause::new(Reason::InitialSize, "the demand has not required a resize");
    let size = match builder.status.autoscaling.as_deref() {
        Some(status) => {
            if status.is_scaling_active() {
                last_decision = Cause::new(&status.reason, &status.message);
            }
            GuestSize { cpus: status.cpus.max(current_size.cpus), memory: status.memory.max(current_size.memory) }
        }
        None => {
            let size = builder.vm.spec.guest.resolve_size().unwrap_or(run_config.size);
            GuestSize { cpus: size.cpus.used, memory: size.memory.used }
        }
    };
    Autoscaler::new(size, last_decision, builder.observed.now)
}

impl AutoscalingDecision {
    /// Whether the guest may be migrated to a node that has the resources for it.
    pub fn allows_migration(&self) -> bool {
        self.policy.as_ref().is_ok_and(|policy| policy.allows_migration)
    }

    /// Handles the `status` of the resize to `requested_size`. Returns the status relative to the desired size.
    pub fn record_resize_status(
        &mut self,
        builder: &mut PlanBuilder,
        pod: &RunnerPod,
        status: ResizeStatus,
    ) -> ResizeStatus {
        let now = builder.observed.now;
        let is_size_adjusted = match (&status, &self.policy) {
            (ResizeStatus::Blocked(cause), Ok(policy)) => match cause.reason {
                Reason::InsufficientNodeResources | Reason::PodResizeRejected => {
                    self.autoscaler.record_rejection(cause, self.current_size, self.requested_size, now)
                }
                Reason::MemoryInUse => self.autoscaler.record_incomplete_unplug(policy, self.current_size.memory),
                _ => false,
            },
            _ => false,
        };
        if is_size_adjusted {
            builder.timer.requeue_at(now);
        }
        let limiting_cause = self.autoscaler.find_limiting_cause().cloned();
        let cause = self.policy.as_ref().err().or(limiting_cause.as_ref()).unwrap_or(&self.autoscaler.last_decision);
        let GuestSize { cpus, memory } = self.autoscaler.get_desired_size();
        let (reason, message) = (cause.reason.to_string(), truncate_message(cause.message.clone()));
        builder.status.autoscaling = Some(Box::new(AutoscalingStatus { cpus, memory, reason, message }));
        match (status, limiting_cause) {
            (ResizeStatus::Reached, Some(cause)) => {
                if cause.reason == Reason::InsufficientNodeResources && self.allows_migration() {
                    migration::request_scale_up_migration(builder, &pod.name);
                }
                ResizeStatus::Deferred(cause)
            }
            (status, _) => status,
        }
    }
}
