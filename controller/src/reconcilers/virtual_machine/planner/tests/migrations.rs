//! Plans a migration from each combination of its pods' states and the source's reported stage.

use std::sync::Arc;

use bellows_protocol::migration::{MigrationCommand, OutgoingMigration, Stage};
use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::vm::{MigrationRecord, MigrationStage, VirtualMachineStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::fake_cluster::FakeCluster;
use crate::model::{Cause, ConnectionState, NodeState, Observed, RunnerPod, RunnerState, Termination};
use crate::reconcilers::virtual_machine::planner;
use crate::reconcilers::virtual_machine::planner::plan::{Plan, Step};

/// Observes a VM whose source has received `MigrationCommand::Start` and reports `stage`.
fn observe_migration(stage: Stage) -> Observed {
    let mut fake_cluster = FakeCluster::with_running_vm(json!({}));
    let (mut observed, _) = fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0);
    let target_pod = RunnerPod {
        name: "target".into(),
        uid: "target".into(),
        node_name: Some("b".into()),
        has_started: false,
        ..RunnerPod::clone(&observed.pods[0])
    };
    Arc::make_mut(observed.vm.as_mut().unwrap()).status.as_mut().unwrap().migration = Some(Box::new(MigrationRecord {
        name: "migration".into(),
        uid: "migration".into(),
        source_pod_name: fake_cluster.get_pod_name(),
        target_pod_name: "target".into(),
        started_at: Time(observed.now),
        post_copy: false,
        stage: MigrationStage::Transferring,
        reason: None,
        message: None,
    }));
    let migration_json = json!({ "metadata": { "name": "migration", "uid": "migration" }, "spec": { "vmName": "vm" } });
    observed.migrations.push(Arc::new(serde_json::from_value::<VirtualMachineMigration>(migration_json).unwrap()));
    observed.pods.push(Arc::new(target_pod));
    let ConnectionState::Up(report) = &mut observed.connection else { panic!("the source runner is not connected") };
    report.state.migration = Some(OutgoingMigration { id: "migration".into(), stage, progress: Default::default() });
    observed
}

const SOURCE_POD_INDEX: usize = 0;
const TARGET_POD_INDEX: usize = 1;

fn terminate_runner(observed: &mut Observed, pod_index: usize, message: &str) {
    let termination = Termination { exit_code: 1, cause: Cause::new("Error", message), finished_at: observed.now };
    Arc::make_mut(&mut observed.pods[pod_index]).runner_state = RunnerState::Terminated(termination);
}

fn get_planned_status<'a>(observed: &'a Observed, plan: &'a Plan) -> &'a VirtualMachineStatus {
    let written_status =
        plan.steps.iter().find_map(|step| if let Step::WriteStatus(status) = step { Some(&**status) } else { None });
    written_status.or(observed.vm.as_ref().unwrap().status.as_ref()).unwrap()
}

/// Summarizes the plan: the migration's stage and reason, the run's pod, the migration command, and the deleted pods.
fn summarize_plan(observed: &Observed) -> String {
    let plan = planner::plan_vm(observed);
    let status = get_planned_status(observed, &plan);
    let migration_record = status.migration.as_ref().unwrap();
    let command = match plan.control.as_ref().and_then(|control| control.desired_state.migration.as_ref()) {
        Some((_, MigrationCommand::Start(_))) => Some("Start".into()),
        other_command => other_command.map(|(_, command)| format!("{command:?}")),
    };
    let get_role = |pod_name: &str| if pod_name == "target" { "target" } else { "source" };
    let deleted_pods = plan.steps.iter().filter_map(|step| {
        if let Step::DeletePod { pod, .. } = step { Some(format!("-{}", get_role(&pod.name))) } else { None }
    });
    let summary_parts = [
        Some(format!("{:?}", migration_record.stage)),
        migration_record.reason.clone(),
        status.pod_name.as_deref().map(|pod| format!("on {}", get_role(pod))),
        command,
    ];
    Vec::from_iter(summary_parts.into_iter().flatten().chain(deleted_pods)).join(" ")
}

#[test]
fn queue_slot_is_kept_until_the_final_stage_is_persisted() {
    let mut observed = observe_migration(Stage::Completed);
    let final_plan = planner::plan_vm(&observed);
    assert!(final_plan.queue_request.is_some());
    let final_status = get_planned_status(&observed, &final_plan).clone();
    Arc::make_mut(observed.vm.as_mut().unwrap()).status = Some(final_status);
    assert_eq!(planner::plan_vm(&observed).queue_request, None);
}

#[test]
fn target_becomes_the_current_pod_when_either_side_reports_completion() {
    assert_eq!(summarize_plan(&observe_migration(Stage::Transferring)), "Transferring on source Start");
    assert_eq!(summarize_plan(&observe_migration(Stage::Completed)), "Succeeded on target -source");

    let mut terminated_source_state = observe_migration(Stage::Switching);
    terminate_runner(&mut terminated_source_state, SOURCE_POD_INDEX, "Migrated: the guest runs in another pod");
    assert_eq!(summarize_plan(&terminated_source_state), "Succeeded on target -source");

    let mut partitioned_source_state = observe_migration(Stage::Switching);
    partitioned_source_state.connection = ConnectionState::Connecting;
    partitioned_source_state.nodes.insert("a".into(), NodeState::Lost { lost_at: partitioned_source_state.now });
    Arc::make_mut(&mut partitioned_source_state.pods[TARGET_POD_INDEX]).has_started = true;
    partitioned_source_state.target_has_guest = Some(true);
    assert_eq!(summarize_plan(&partitioned_source_state), "Succeeded on target -source");
}

#[test]
fn source_is_kept_if_only_kubelet_reports_the_target_started() {
    for target_has_guest in [Some(false), None] {
        let mut observed = Observed { target_has_guest, ..observe_migration(Stage::Transferring) };
        Arc::make_mut(&mut observed.pods[TARGET_POD_INDEX]).has_started = true;
        assert_eq!(summarize_plan(&observed), "Transferring on source Start");
        assert!(planner::plan_vm(&observed).requeue_at.unwrap().duration_since(observed.now).as_secs() <= 1);
    }
}

#[test]
fn post_copy_source_is_kept_while_the_target_runs() {
    let mut observed = observe_migration(Stage::Switching);
    Arc::make_mut(observed.vm.as_mut().unwrap()).status.as_mut().unwrap().migration.as_mut().unwrap().post_copy = true;
    Arc::make_mut(&mut observed.pods[TARGET_POD_INDEX]).has_started = true;
    observed.target_has_guest = Some(true);
    assert_eq!(summarize_plan(&observed), "Transferring on source Start");
}

#[test]
fn cancelled_target_is_deleted_only_after_the_source_confirms_the_cancellation() {
    let observe_cancelled_migration = |stage| Observed { migrations: Vec::new(), ..observe_migration(stage) };
    assert_eq!(
        summarize_plan(&observe_cancelled_migration(Stage::Switching)),
        "Transferring Cancelled on source Cancel"
    );
    let failed_stage = Stage::Failed { reason: "Cancelled".into(), message: String::new() };
    assert_eq!(summarize_plan(&observe_cancelled_migration(failed_stage)), "Failed Cancelled on source -target");
}

#[test]
fn source_resumes_after_switchover_only_if_the_target_never_ran() {
    let summarize_plan_after_target_exit = |message| {
        let mut observed = observe_migration(Stage::Switching);
        terminate_runner(&mut observed, TARGET_POD_INDEX, message);
        summarize_plan(&observed)
    };
    assert_eq!(
        summarize_plan_after_target_exit("NeverArrived: no guest"),
        "Transferring TargetFailed on source TargetNeverRan"
    );
    assert_eq!(summarize_plan_after_target_exit(""), "Failed TargetLost on target -source");

    let mut lost_target_node_state = observe_migration(Stage::Switching);
    lost_target_node_state.nodes.insert("b".into(), NodeState::Lost { lost_at: lost_target_node_state.now });
    assert_eq!(summarize_plan(&lost_target_node_state), "Transferring on source Start");
}

#[test]
fn terminated_source_ends_the_run_only_after_the_target_report_timeout() {
    let mut observed = observe_migration(Stage::Switching);
    terminate_runner(&mut observed, SOURCE_POD_INDEX, "");
    assert_eq!(summarize_plan(&observed), "Transferring on source");
    observed.now += std::time::Duration::from_secs(15);
    assert_eq!(summarize_plan(&observed), "Failed SourceLost -source -target");
}
