//! Each checker detects a state that violates its invariant.

use std::assert_matches;
use std::sync::Arc;

use proptest::test_runner::{Config, TestCaseError, TestError, TestRunner};
use serde_json::json;

use super::cluster::Cluster;
use super::coverage::CoveragePoint;
use super::invariants::{Violation, check_convergence, check_operation_order, check_safety};
use super::schedule::{Disk, Event, Schedule, VmSettings, generate_schedule};
use super::{build_proptest_config, run_events};
use crate::model::RunnerPod;
use crate::reconcilers::virtual_machine::planner::tests::fake_cluster::FakeCluster;

const WRITABLE_DISK: Disk = Disk { pvc_name: "x", read_only: false, is_hotpluggable: true };
const READ_ONLY_DISK: Disk = Disk { read_only: true, ..WRITABLE_DISK };

fn build_vm_settings(disk: Option<Disk>) -> VmSettings {
    VmSettings { strategy: "Always", has_overlay_address: false, can_hibernate: false, disk }
}

/// Builds a cluster of stable VMs, and applies `events` to the first.
fn build_cluster(vms: &[VmSettings], events: &[Event]) -> Cluster {
    let events = events.iter().map(|event| (0, event.clone())).collect();
    let schedule = Schedule { lost_node_timeout_seconds: Some(60), vms: vms.into(), starts_converged: true, events };
    run_events(&schedule).unwrap()
}

/// Starts a container that the planner did not request.
fn start_duplicate_container(fake_cluster: &mut FakeCluster, pod: &RunnerPod) {
    fake_cluster.start_container(&RunnerPod { name: "copy".into(), uid: "copy".into(), ..pod.clone() });
}

#[test]
fn a_second_guest_is_a_violation_unless_an_isolated_vms_node_has_timed_out() {
    let overlay_vm_settings = VmSettings { has_overlay_address: true, ..build_vm_settings(None) };
    let cases = [
        (build_vm_settings(None), 59, false),
        (build_vm_settings(None), 60, true),
        (overlay_vm_settings, 60, false),
        (build_vm_settings(Some(READ_ONLY_DISK)), 60, false),
    ];
    for (vm_settings, duration_seconds, is_allowed) in cases {
        let mut cluster = build_cluster(
            std::slice::from_ref(&vm_settings),
            &[Event::PartitionNode("a"), Event::Wait { duration_seconds }],
        );
        cluster.edit_fake_cluster(0, |fake_cluster| {
            start_duplicate_container(fake_cluster, &fake_cluster.stored_objects.pods[0].clone())
        });
        match check_safety(&cluster.vms) {
            Ok(()) => assert!(is_allowed, "no violation for {vm_settings:?} after {duration_seconds} s"),
            Err(violation) => assert_matches!((violation, is_allowed), (Violation::TwoGuests(_), false)),
        }
    }
}

#[test]
fn writer_sharing_a_pvc_with_another_vm_is_a_violation() {
    for (first_disk, second_disk) in [
        (WRITABLE_DISK, WRITABLE_DISK),
        (WRITABLE_DISK, READ_ONLY_DISK),
        (READ_ONLY_DISK, WRITABLE_DISK),
        (READ_ONLY_DISK, READ_ONLY_DISK),
    ] {
        let mut cluster = build_cluster(
            &[build_vm_settings(Some(first_disk)), VmSettings { strategy: "Halted", ..build_vm_settings(None) }],
            &[],
        );
        let mut pod = RunnerPod::clone(&cluster.vms[0].fake_cluster.stored_objects.pods[0]);
        pod.pvcs.insert(second_disk.pvc_name.into(), second_disk.read_only);
        cluster.edit_fake_cluster(1, |fake_cluster| start_duplicate_container(fake_cluster, &pod));
        if first_disk.read_only && second_disk.read_only {
            assert_eq!(check_safety(&cluster.vms), Ok(()));
        } else {
            assert_matches!(check_safety(&cluster.vms), Err(Violation::SharedWritablePvc(_)));
        }
    }
}

#[test]
fn a_second_helper_pod_on_a_writable_pvc_is_a_violation() {
    let mut cluster = build_cluster(&[build_vm_settings(None)], &[Event::AddDisk(WRITABLE_DISK), Event::RunRounds(10)]);
    cluster.edit_fake_cluster(0, |fake_cluster| {
        start_duplicate_container(fake_cluster, &fake_cluster.stored_objects.helpers[0].clone())
    });
    assert_matches!(check_safety(&cluster.vms), Err(Violation::SharedWritablePvc(_)));
}

#[test]
fn a_repeated_or_reordered_operation_is_a_violation() {
    for operation_uids in [["9", "9"], ["10", "9"]] {
        let mut fake_cluster = FakeCluster::with_vm(json!({}));
        fake_cluster.applied_operation_uids = operation_uids.map(String::from).into();
        assert_matches!(check_operation_order(&fake_cluster), Err(Violation::OperationOrder(_)));
    }
}

#[test]
fn an_unconverged_vm_is_a_violation_once_faults_have_stopped() {
    let cases = [
        (Event::CreateOperation { action: "Restart", force: false }, "an operation has not finished"),
        (Event::Migrate { post_copy: false }, "a migration has not finished"),
        (Event::DeleteVm, "the deletion has not finished"),
        (Event::SetStrategy("Halted"), "a guest is running"),
        (Event::AddDisk(WRITABLE_DISK), "volumes differ"),
        (Event::TerminateContainer { container_index: 0, has_exit_message: false }, "a runner pod has no guest"),
    ];
    assert_eq!(check_convergence(&build_cluster(&[build_vm_settings(None)], &[]).vms), Ok(()));
    for (event, expected_message) in cases {
        let result = check_convergence(&build_cluster(&[build_vm_settings(None)], &[event]).vms);
        assert_matches!(result, Err(Violation::NotConverged(ref message)) if message.contains(expected_message));
    }
}

#[test]
fn a_leaked_lock_is_a_violation() {
    let mut cluster = build_cluster(&[build_vm_settings(Some(WRITABLE_DISK))], &[]);
    cluster.edit_fake_cluster(0, |fake_cluster| {
        let holders = fake_cluster.stored_objects.pvcs[0].holders.clone();
        Arc::make_mut(&mut fake_cluster.stored_objects.pvcs[1]).holders = holders;
    });
    let result = check_convergence(&cluster.vms);
    assert_matches!(result, Err(Violation::NotConverged(ref message)) if message.contains("holds a lock on a PVC"));
}

#[test]
fn a_failing_schedule_shrinks_to_a_few_events() {
    let mut test_runner = TestRunner::new(Config { cases: 1000, ..build_proptest_config() });
    let result = test_runner.run(&generate_schedule(), |schedule| match run_events(&schedule) {
        Ok(cluster) if cluster.coverage.reached_points.contains(&CoveragePoint::MigrationSucceeded) => {
            Err(TestCaseError::fail("a migration succeeded"))
        }
        _ => Ok(()),
    });
    let Err(TestError::Fail(_, schedule)) = result else { panic!("expected a failing schedule, got {result:?}") };
    assert!(schedule.events.len() <= 8, "expected at most 8 events, got {schedule:?}");
}
