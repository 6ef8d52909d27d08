//! Computes the next steps for one DataVolume. Performs no I/O.

use std::net::IpAddr;
use std::time::Duration;

use bellows_shared::data_volume::{BIND_IMMEDIATE_ANNOTATION, DataVolumePhase as Phase, DataVolumeStatus};
use bellows_shared::holders::{Holder, Holders};
use jiff::Timestamp;

use super::objects::{build_holder, is_annotation_true};
use super::observe::{ObservedDataVolume, ObservedHelperPod};
use crate::kubernetes::conditions::{ConditionUpdate, build_condition, truncate_to_seconds};
use crate::model::{Pvc, Reason, RunnerState};
use crate::runtime::backoff;

const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// Polling intervals for state that no watch reports: a pod's log, pods of other workloads, and the fencing of a node.
const PROGRESS_POLL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub requeue_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    WriteStatus(DataVolumeStatus),
    SetFinalizer(bool),
    CreatePvc,
    MarkPvcPopulated,
    /// Releases the lock on a PVC that will never be populated.
    UnlockPvc,
    /// Acquires the read lock on the source PVC. See [`crate::reconcilers::pvc`].
    LockSourceShared(Holders),
    /// Removes the holder entry that release 0.1.0 stored on the source PVC for each clone.
    UnlockSource,
    /// Deletes a clone's certificates.
    DeleteSecrets,
    CreateServerPod,
    /// For a clone, has the IP address of the server pod.
    CreateImporterPod(Option<IpAddr>),
    DeletePod(Box<ObservedHelperPod>),
    RemovePodFinalizer(Box<ObservedHelperPod>),
}

impl Plan {
    /// Returns true if the plan is safe to apply when computed from the cache: it only reports a waiting state or adds
    /// the finalizer, both conditional on `resourceVersion`.
    pub fn tolerates_stale_cache(&self) -> bool {
        self.steps.iter().all(|step| match step {
            Step::WriteStatus(status) => {
                status.finished_at.is_none() && matches!(status.phase, Phase::Pending | Phase::WaitForFirstConsumer)
            }
            step => *step == Step::SetFinalizer(true),
        })
    }

    /// Returns true if the plan starts an attempt, and so must be recomputed with
    /// [`ObservedDataVolume::source_writer_name`].
    pub fn starts_attempt(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::SetFinalizer(true) | Step::CreateServerPod))
    }
}

struct Planner<'a> {
    observed: &'a ObservedDataVolume,
    status: DataVolumeStatus,
    plan: Plan,
}

pub fn plan_data_volume(observed: &ObservedDataVolume) -> Plan {
    let mut planner = Planner::new(observed);
    if observed.is_deleted || observed.volume.metadata.deletion_timestamp.is_some() {
        planner.plan_cleanup();
        // The finalizer was removed manually, so the server pod's removal is the last opportunity to delete the
        // Secrets.
        if !observed.has_finalizer() && observed.server.is_some() && !planner.plan.steps.is_empty() {
            planner.plan.steps.insert(0, Step::DeleteSecrets);
        }
        return planner.plan;
    }
    planner.plan_from_pvc_state();
    planner.into_plan()
}

/// Records a create request that the API server rejected as a failed attempt.
pub fn plan_after_rejection(observed: &ObservedDataVolume, message: String) -> Plan {
    let mut planner = Planner::new(observed);
    planner.record_failure(message);
    planner.into_plan()
}

impl<'a> Planner<'a> {
    fn new(observed: &'a ObservedDataVolume) -> Self {
        Self { observed, status: observed.volume.status.clone().unwrap_or_default(), plan: Plan::default() }
    }

    fn plan_from_pvc_state(&mut self) {
        let observed = self.observed;
        let pvc_name = self.observed.volume.metadata.name.as_deref().unwrap_or_default();
        match observed.pvc.as_deref() {
            None if self.status.finished_at.is_some() => {
                self.set_waiting_status(
                    Phase::Pending,
                    format!("PVC {pvc_name} was deleted; restore it, or create the DataVolume again"),
                );
            }
            None => {
                if self.remove_pods() && self.can_start_attempt() {
                    self.plan.steps.push(Step::CreatePvc);
                }
                return;
            }
            Some(pvc) if pvc.is_deleting && self.status.finished_at.is_none() => {
                self.set_waiting_status(Phase::Pending, format!("PVC {pvc_name} is being deleted"));
            }
            Some(pvc) if pvc.owner_uid.as_ref().is_some_and(|owner| owner != observed.uid()) => {
                self.set_waiting_status(Phase::Pending, format!("PVC {pvc_name} belongs to another DataVolume"));
            }
            Some(pvc) => match &pvc.populator_uid {
                // Users can write the population-pending annotation but not the status, and the permission to read the
                // source PVC may have been revoked.
                Some(_) if self.status.finished_at.is_some() => {
                    self.set_waiting_status(
                        Phase::Failed,
                        format!("PVC {pvc_name} is marked as pending population, but was already populated"),
                    );
                }
                Some(uid) if uid == observed.uid() => return self.plan_population(pvc),
                Some(_) => {
                    self.set_waiting_status(
                        Phase::Failed,
                        format!("an earlier DataVolume left PVC {pvc_name} incomplete; delete the PVC"),
                    );
                }
                None => self.set_succeeded_status(pvc),
            },
        }
        self.plan_cleanup();
    }

    fn set_succeeded_status(&mut self, pvc: &Pvc) {
        let is_preexisting = self.status.finished_at.is_none() && pvc.owner_uid.is_none();
        if self.status.phase != Phase::Succeeded {
            self.status.message =
                is_preexisting.then(|| format!("PVC {} already existed, and is used unmodified", pvc.name));
        }
        self.status.phase = Phase::Succeeded;
        self.status.progress = Some("100%".into());
        self.status.retry_at = None;
        self.status.finished_at.get_or_insert(truncate_to_seconds(self.observed.now));
    }

    fn plan_population(&mut self, pvc: &Pvc) {
        let observed = self.observed;
        let binds_immediately =
            observed.waits_for_first_consumer && is_annotation_true(&observed.volume, BIND_IMMEDIATE_ANNOTATION);
        if !pvc.is_bound && !binds_immediately && observed.list_pods().next().is_none() {
            return if observed.waits_for_first_consumer {
                self.set_waiting_status(
                    Phase::WaitForFirstConsumer,
                    format!("PVC {} will be bound when a VM uses it", pvc.name),
                )
            } else {
                self.set_waiting_status(Phase::Pending, format!("PVC {} is not bound yet", pvc.name))
            };
        }
        if let Some(error) = &pvc.holders_error {
            return self.set_waiting_status(Phase::Pending, error.clone());
        }
        let source_holders = match self.check_source() {
            Err(message) if observed.importer.is_none() => {
                // Without the finalizer, waiting needs no API request.
                self.set_waiting_status(Phase::Pending, message);
                return self.end_attempt(None);
            }
            holders => holders.ok().flatten(),
        };
        if !observed.has_finalizer() {
            return self.plan.steps.push(Step::SetFinalizer(true));
        }
        if observed.importer.as_ref().is_some_and(has_succeeded) {
            return self.plan.steps.push(Step::MarkPvcPopulated);
        }
        if observed.list_pods().any(|helper| helper.get_failed_attempt_count() != Some(self.status.restart_count)) {
            self.remove_pods();
        } else if let Some(stopped_helper) = observed.list_pods().find(|helper| helper.has_stopped) {
            self.record_failure(describe_termination(stopped_helper));
        } else if let Some(importer) = &observed.importer {
            self.monitor_pod(importer);
        } else if let Some(server) = &observed.server {
            match server.pod.get_running_ip() {
                // The server pod is the clone's reader record, so the lock is confirmed before the importer starts.
                Some(server_ip) => {
                    self.plan.steps.extend(source_holders.map(Step::LockSourceShared));
                    self.plan.steps.push(Step::CreateImporterPod(Some(server_ip)));
                }
                None => self.monitor_pod(server),
            }
        } else if !self.can_start_attempt() {
            self.unlock_source();
        } else if let Some(holders) = source_holders {
            self.plan.steps.extend([Step::LockSourceShared(holders), Step::CreateServerPod]);
        } else {
            self.plan.steps.push(Step::CreateImporterPod(None));
        }
    }

    /// For a clone, returns the source's holders with the shared entry, or why the source cannot be read.
    fn check_source(&mut self) -> Result<Option<Holders>, String> {
        let observed = self.observed;
        let Some(source_key) = observed.get_source_key() else { return Ok(None) };
        // Do not disclose the workloads of another namespace.
        let describe_use = |user_description: String| {
            if source_key.namespace == observed.namespace() {
                format!("is in use by {user_description}")
            } else {
                "is in use".into()
            }
        };
        let blocking_reason = match observed.source_pvc.as_deref() {
            None => "does not exist".into(),
            Some(source_pvc) if source_pvc.is_deleting => "is being deleted".into(),
            Some(source_pvc) if source_pvc.populator_uid.is_some() => "is not populated yet".into(),
            Some(source_pvc) if source_pvc.holders_error.is_some() => {
                format!("has an invalid annotation {}", bellows_shared::holders::ANNOTATION)
            }
            Some(source_pvc) if !source_pvc.is_bound => "is not bound".into(),
            Some(source_pvc) => {
                match (
                    source_pvc.holders.with_holder(&Holder::new_shared_entry(&source_key.namespace)),
                    &observed.source_writer_name,
                ) {
                    (Err(other_holder), _) => describe_use(other_holder.to_string()),
                    (Ok(_), Some(pod_name)) => {
                        self.requeue_after(POLL_INTERVAL / 2);
                        describe_use(format!("pod {pod_name}"))
                    }
                    (Ok(holders), None) => return Ok(Some(holders)),
                }
            }
        };
        Err(format!("the source PVC {source_key} {blocking_reason}"))
    }

    /// Updates the phase and progress from `helper`. The phase stays `Failed` until the next attempt reports progress.
    fn monitor_pod(&mut self, helper: &ObservedHelperPod) {
        self.status.retry_at = None;
        self.requeue_after(if helper.pod.get_running_ip().is_some() { PROGRESS_POLL_INTERVAL } else { POLL_INTERVAL });
        if let Some(cause) = helper.pod.get_blocking_reason() {
            self.set_waiting_status(Phase::Pending, format!("pod {} cannot start: {}", helper.pod.name, cause.message));
        } else if self.status.phase != Phase::Failed || self.observed.progress.is_some() {
            self.status.message.take_if(|_| matches!(self.status.phase, Phase::Pending | Phase::WaitForFirstConsumer));
            self.status.phase =
                if self.observed.server.is_some() { Phase::CloneInProgress } else { Phase::ImportInProgress };
            self.status.progress = self.observed.progress.clone().or(self.status.progress.take()).or(Some("0%".into()));
        }
    }

    fn record_failure(&mut self, message: String) {
        self.status.restart_count = self.status.restart_count.saturating_add(1);
        let retry_delay = backoff::compute_exponential_delay(
            self.status.restart_count.unsigned_abs(),
            INITIAL_RETRY_DELAY,
            MAX_RETRY_DELAY,
        );
        self.status.retry_at = Some(truncate_to_seconds(self.observed.now + retry_delay));
        self.set_waiting_status(Phase::Failed, message);
    }

    fn can_start_attempt(&mut self) -> bool {
        self.plan.requeue_at =
            self.status.retry_at.as_ref().map(|retry_at| retry_at.0).filter(|retry_at| *retry_at > self.observed.now);
        self.plan.requeue_at.is_none() && !self.observed.is_namespace_terminating
    }

    fn set_waiting_status(&mut self, phase: Phase, message: String) {
        self.status.phase = phase;
        self.status.message = Some(message);
        self.status.progress = None;
    }

    fn requeue_after(&mut self, delay: Duration) {
        self.plan.requeue_at = Some(self.observed.now + delay);
    }

    /// Removes the pods, then the locks and Secrets that they used, then the finalizer.
    fn plan_cleanup(&mut self) {
        let has_pvc_lock =
            self.observed.pvc.as_ref().is_some_and(|pvc| pvc.holders.has_access(&build_holder(self.observed, true)));
        self.end_attempt(has_pvc_lock.then_some(Step::UnlockPvc));
    }

    /// Removes the pods. Once they are deleted, plans `last_step` and removes the finalizer.
    fn end_attempt(&mut self, last_step: Option<Step>) {
        let observed = self.observed;
        if !self.remove_pods() {
            return;
        }
        self.unlock_source();
        self.plan.steps.extend(last_step);
        if observed.has_finalizer() {
            self.plan.steps.extend(observed.get_source_key().map(|_| Step::DeleteSecrets));
            self.plan.steps.push(Step::SetFinalizer(false));
        }
    }

    /// Returns true if no pod remains.
    fn remove_pods(&mut self) -> bool {
        for helper in self.observed.list_pods() {
            self.plan.steps.extend(plan_pod_removal(helper));
            self.requeue_after(POLL_INTERVAL);
        }
        self.observed.list_pods().next().is_none()
    }

    fn unlock_source(&mut self) {
        let holder = build_holder(self.observed, true);
        if self.observed.source_pvc.as_ref().is_some_and(|source| source.holders.has_access(&holder)) {
            self.plan.steps.push(Step::UnlockSource);
        }
    }

    /// A changed status is the only step, so that it is stored before any step that depends on it.
    fn into_plan(mut self) -> Plan {
        let condition_update = ConditionUpdate {
            type_: "Ready",
            is_true: self.status.phase == Phase::Succeeded,
            reason: format!("{:?}", self.status.phase),
            message: self.status.message.clone().unwrap_or_default(),
            observed_generation: self.observed.volume.metadata.generation,
        };
        self.status.conditions =
            vec![build_condition(&self.status.conditions, condition_update, truncate_to_seconds(self.observed.now))];
        if Some(&self.status) != self.observed.volume.status.as_ref() {
            self.plan.steps = vec![Step::WriteStatus(self.status)];
        }
        self.plan
    }
}

/// Returns the next step of a pod's removal, or `None` while the pod has not provably stopped.
pub fn plan_pod_removal(helper: &ObservedHelperPod) -> Option<Step> {
    if helper.pod.deletion.is_none() {
        return Some(Step::DeletePod(Box::new(helper.clone())));
    }
    (helper.has_stopped && helper.pod.has_finalizer()).then(|| Step::RemovePodFinalizer(Box::new(helper.clone())))
}

fn has_succeeded(importer: &ObservedHelperPod) -> bool {
    matches!(&importer.pod.runner_state, RunnerState::Terminated(termination) if termination.exit_code == 0)
}

fn describe_termination(ObservedHelperPod { pod, .. }: &ObservedHelperPod) -> String {
    let kubelet_cause = pod.terminal_cause.as_ref().filter(|cause| !cause.message.is_empty());
    match (&pod.runner_state, kubelet_cause) {
        (_, Some(cause)) => format!("pod {} terminated: {}", pod.name, cause.message),
        (RunnerState::Terminated(termination), _)
            if termination.cause.reason == Reason::Error && termination.exit_code == 1 =>
        {
            termination.cause.message.clone()
        }
        (RunnerState::Terminated(termination), _) => {
            format!("pod {} terminated: {}, exit code {}", pod.name, termination.cause.reason, termination.exit_code)
        }
        _ => match &pod.node_name {
            None => format!("pod {} was deleted before it was scheduled", pod.name),
            Some(_) if pod.terminal_cause.is_some() => format!("pod {} terminated without an exit code", pod.name),
            Some(node) => format!("node {node} of pod {} is fenced", pod.name),
        },
    }
}
