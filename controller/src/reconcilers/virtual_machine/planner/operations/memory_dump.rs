//! The MemoryDump operation. A helper pod mounts the PVC and fetches the dump from the runner.
//!
//! The pod's name derives from the operation's UID, and the pod is retained until the operation is finished, so a
//! controller restart cannot repeat a dump.

use std::sync::Arc;
use std::time::Duration;

use bellows_protocol::pod::{self, Dump};
use bellows_shared::names::{self, format_runner_secret_name};
use bellows_shared::operation::{OperationPhase, OperationStatus, VirtualMachineOperation as Operation};
use bellows_shared::run_config::RunConfig;
use bellows_shared::size::ByteSize;
use bellows_shared::vm::PvcUse;
use kube::ResourceExt;
use serde_json::json;

use crate::model::fencing::{self, StopProof};
use crate::model::{Cause, Reason, RunnerPod};
use crate::pods::helper::HelperPod;
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::helper_pods::create_helper_pod;
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::storage::{self, PvcLocks, VolumeSource};

/// The space for the guest's firmware and video memory, which a dump includes.
const DUMP_OVERHEAD: ByteSize = ByteSize::from_mib(32);
const POD_START_TIMEOUT: Duration = Duration::from_secs(300);

pub enum DumpProgress {
    /// `pod_name` is the dump pod to retain, once it exists.
    Unfinished {
        pod_name: Option<String>,
    },
    Finished(Result<Cause, Cause>),
}

pub fn advance_dump(builder: &mut PlanBuilder, locks: &mut PvcLocks, operation: &Arc<Operation>) -> DumpProgress {
    let observed = builder.observed;
    let dump_pod_name =
        format!("{}-dump-{:.8}", observed.vm_name, names::hash_name(&operation.uid().unwrap_or_default()));
    let status = operation.status.clone().unwrap_or_default();
    let helper = observed.find_helper_pod(&dump_pod_name);
    if let Some(proof) = helper.and_then(|helper| fencing::find_stop_proof(observed, helper, &mut builder.timer)) {
        return DumpProgress::Finished(finish_dump(builder, locks, operation, &status, &dump_pod_name, proof));
    }
    let runner_pod = observed
        .get_pod_name()
        .filter(|&current_name| status.pod_name.as_ref().is_none_or(|expected_name| expected_name == current_name))
        .and_then(|pod_name| observed.find_pod(pod_name));
    let Some((pod, run_config)) = runner_pod.and_then(|pod| Some((pod, pod.get_supported_run_config()?))) else {
        return DumpProgress::Finished(Err(Cause::new(Reason::NotRunning, "the guest is not running")));
    };
    match helper {
        Some(helper)
            if helper.get_running_ip().is_none() && builder.timer.has_elapsed(helper.created_at, POD_START_TIMEOUT) =>
        {
            let message = format!("pod {dump_pod_name} did not start within {} s", POD_START_TIMEOUT.as_secs());
            let cause = helper.get_blocking_reason().cloned().unwrap_or(Cause::new(Reason::Timeout, message));
            DumpProgress::Finished(Err(cause))
        }
        Some(_) => DumpProgress::Unfinished { pod_name: Some(dump_pod_name) },
        None => match start_dump(builder, locks, operation, &dump_pod_name, pod, run_config) {
            Ok(()) => DumpProgress::Unfinished { pod_name: None },
            Err(cause) => DumpProgress::Finished(Err(cause)),
        },
    }
}

/// Creates the dump pod `dump_pod_name`. Does nothing until the guest has started and is awake, or while it migrates.
fn start_dump(
    builder: &mut PlanBuilder,
    locks: &mut PvcLocks,
    operation: &Arc<Operation>,
    dump_pod_name: &str,
    runner_pod: &RunnerPod,
    run_config: &RunConfig,
) -> Result<(), Cause> {
    let is_migrating = builder.status.get_active_migration().is_some();
    let report = builder
        .observed
        .connection
        .get_report()
        .filter(|report| report.has_started() && report.state.is_awake() && !is_migrating);
    let Some((report, runner_ip)) = report.zip(runner_pod.ip) else { return Ok(()) };
    let pvc_name = operation.spec.claim_name.as_deref().unwrap_or_default();
    let reject_pvc = |detail: &str| Err(Cause::new(Reason::InvalidDumpPvc, format!("PVC {pvc_name} {detail}")));
    let pvc_use = PvcUse { disk_name: "", pvc_name, is_data_volume: false, read_only: false };
    let pvc = storage::get_usable_pvc(builder, pvc_use)?;
    let dump_size = ByteSize(report.memory.0 + DUMP_OVERHEAD.0);
    if pvc.is_block {
        return reject_pvc("is a Block volume, and a dump needs a Filesystem volume");
    } else if builder.status.volume_status.iter().any(|volume| volume.claim_name == pvc.name) {
        return reject_pvc("is one of the VM's disks");
    } else if pvc.size_bytes < dump_size.0 {
        return reject_pvc(&format!("has a capacity of {}, and the dump needs {dump_size}", ByteSize(pvc.size_bytes)));
    }

    create_helper_pod(builder, dump_pod_name, |builder| {
        locks.lock_pvc_for_new_pod(builder, pvc, false, VolumeSource::PodSpec)?;
        let now = builder.get_current_time();
        let file_name = format!(
            "{}-{}-{}.memory.dump",
            run_config.name,
            now.0.strftime("%Y%m%d-%H%M%S"),
            &dump_pod_name[dump_pod_name.len() - 8..]
        );
        let stored_status = operation.status.clone().filter(|status| status.phase == OperationPhase::Running);
        let running_status = stored_status.unwrap_or(OperationStatus {
            phase: OperationPhase::Running,
            vm_uid: builder.vm.uid(),
            pod_name: Some(runner_pod.name.clone()),
            file_name: Some(file_name),
            started_at: Some(now),
            ..OperationStatus::default()
        });
        let job_spec = Dump {
            uid: run_config.uid.clone(),
            runner: run_config.get_control_address(runner_ip),
            file_name: running_status.file_name.clone().unwrap_or_default(),
            required_bytes: dump_size.0,
        };
        builder.status.last_operation_uid = operation.uid();
        builder.steps.push(Step::WriteOperation(operation.clone(), Box::new(running_status)));

        let mut helper = HelperPod::for_vm(run_config, dump_pod_name, &[pod::RUNNER_BINARY, "dump"])
            .with_job_spec(&job_spec)
            .with_pvc(pod::JOB_DISK_NAME, &pvc.as_disk(false))
            .with_credentials(format_runner_secret_name(&run_config.name));
        helper.spec.tolerations = Some(run_config.spec.tolerations.clone());
        Ok(helper.with_constraints(&builder.observed.config.workloads.clone().unwrap_or_default()))
    })
}

/// Returns the operation's outcome, given the dump pod's `stop_proof`. Records a successful dump on its PVC.
fn finish_dump(
    builder: &mut PlanBuilder,
    locks: &mut PvcLocks,
    operation: &Operation,
    status: &OperationStatus,
    dump_pod_name: &str,
    stop_proof: StopProof,
) -> Result<Cause, Cause> {
    let StopProof::Terminated(termination) = stop_proof else {
        let message = format!("dump pod {dump_pod_name} stopped without a container exit code");
        return Err(Cause::new(Reason::DumpFailed, message));
    };
    if termination.exit_code != 0 {
        let message = format!(
            "dump pod {dump_pod_name} exited with code {}. {}",
            termination.exit_code, termination.cause.message
        );
        return Err(Cause::new(Reason::DumpFailed, message));
    }
    let pvc_name = operation.spec.claim_name.clone().unwrap_or_default();
    let file_name = status.file_name.clone().unwrap_or_default();
    if let Some(pvc) = builder.observed.pvcs.get(&pvc_name) {
        let dump_record =
            json!({ "fileName": file_name, "startedAt": status.started_at, "finishedAt": termination.finished_at });
        locks.retain_lock(&pvc.name);
        builder.steps.push(Step::RecordDump(pvc.clone(), dump_record));
    }
    Ok(Cause::new(Reason::Dumped, format!("wrote the dump to {file_name} in PVC {pvc_name}")))
}
