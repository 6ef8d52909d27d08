//! Regression schedules that violated an invariant, and that the generator rarely produces.

use super::cache::Kind;
use super::run_schedule;
use super::schedule::Event::{self, *};
use super::schedule::MigrationPoint::Switching;
use super::schedule::WriteFault::{Delayed, RequestLost};
use super::schedule::WriteSelector::{PodCreation, PvcUpdate};
use super::schedule::{Disk, Schedule, VmSettings};

const WRITABLE_DISK: Disk = Disk { pvc_name: "x", read_only: false, is_hotpluggable: true };
const READ_ONLY_DISK: Disk = Disk { read_only: true, ..WRITABLE_DISK };
const RUN_TO_IDLE: Event = RunRounds(20);

/// Builds a schedule whose two VMs, with the strategies and disks in `vms`, converge before the first event.
fn build_schedule(vms: [(&'static str, Option<Disk>); 2], events: &[(usize, Event)]) -> Schedule {
    let vms = vms
        .map(|(strategy, disk)| VmSettings { strategy, has_overlay_address: false, can_hibernate: false, disk })
        .into();
    Schedule { lost_node_timeout_seconds: Some(60), vms, starts_converged: true, events: events.into() }
}

#[track_caller]
fn assert_invariants_hold(vms: [(&'static str, Option<Disk>); 2], events: &[(usize, Event)]) {
    assert_eq!(run_schedule(&build_schedule(vms, events)).err(), None);
}

#[test]
fn target_that_reconnects_after_its_source_was_deleted_is_replaced() {
    let events = [RunMigrationUntil(Switching), PartitionNode("b"), Wait { duration_seconds: 80 }, Reconcile];
    assert_invariants_hold([("Always", None), ("Halted", None)], &events.map(|event| (0, event)));
}

#[test]
fn a_vm_whose_pod_was_never_created_releases_its_locks_while_it_is_blocked() {
    let events = [ArmWriteFault(PodCreation, RequestLost), SetStrategy("Always"), RunRounds(2), AddDisk(WRITABLE_DISK)];
    assert_invariants_hold(
        [("Halted", Some(READ_ONLY_DISK)), ("Always", Some(READ_ONLY_DISK))],
        &events.map(|event| (0, event)),
    );
}

#[test]
fn a_readers_undeleted_pod_on_a_fenced_node_blocks_a_writer() {
    for lag_step_count in 0..12 {
        let events = [
            (0, RunRounds(5)),
            (1, AddDisk(WRITABLE_DISK)),
            (0, AddDisk(READ_ONLY_DISK)),
            (0, RunRounds(2)),
            (0, AdvancePod(0)),
            (0, FailOver { stalled_kind: Some(Kind::RunnerPod), lag_step_count }),
            (0, FenceNode("a")),
            (0, RunRounds(3)),
            (1, RunRounds(2)),
        ];
        let schedule = Schedule { starts_converged: false, ..build_schedule([("Always", None); 2], &events) };
        assert_eq!(run_schedule(&schedule).err(), None);
    }
}

#[test]
fn a_new_run_waits_for_an_attachment_pod_that_the_cache_lacks() {
    let events = [
        AddDisk(WRITABLE_DISK),
        RUN_TO_IDLE,
        FailOver { stalled_kind: Some(Kind::HelperPod), lag_step_count: 99 },
        DeletePod { pod_index: 0, grace_seconds: 5 },
        RUN_TO_IDLE,
    ];
    assert_invariants_hold([("Always", None), ("Halted", None)], &events.map(|event| (0, event)));
}

#[test]
fn start_revalidates_a_lock_from_a_stale_cache() {
    for lag_step_count in 0..20 {
        let events = [
            (0, SetStrategy("Halted")),
            (0, RUN_TO_IDLE),
            (1, RUN_TO_IDLE),
            (0, FailOver { stalled_kind: Some(Kind::Pvc), lag_step_count }),
            (0, SetStrategy("Always")),
            (0, RUN_TO_IDLE),
        ];
        assert_invariants_hold([("Always", Some(WRITABLE_DISK)), ("Always", Some(WRITABLE_DISK))], &events);
    }
}

#[test]
fn a_delayed_unlock_does_not_remove_the_lock_of_the_next_run() {
    for round_count in 1..5 {
        let events = [
            (0, SetStrategy("Halted")),
            (0, ArmWriteFault(PvcUpdate, Delayed)),
            (0, RunRounds(round_count)),
            (0, SetStrategy("Always")),
            (0, RunRounds(1)),
            (0, DeliverDelayedWrite(0)),
            (1, RUN_TO_IDLE),
        ];
        assert_invariants_hold([("Always", Some(WRITABLE_DISK)), ("Always", Some(WRITABLE_DISK))], &events);
    }
}

#[test]
fn an_operation_is_not_started_and_superseded_in_one_plan() {
    let hibernate = CreateOperation { action: "Hibernate", force: false };
    let events = [
        RunRounds(1),
        Reconcile,
        hibernate.clone(),
        hibernate.clone(),
        hibernate,
        Wait { duration_seconds: 80 },
        Reconcile,
    ]
    .map(|event| (0, event))
    .into();
    let vms = vec![VmSettings { strategy: "Always", has_overlay_address: false, can_hibernate: true, disk: None }];
    assert_eq!(run_schedule(&Schedule { vms, events, ..Schedule::default() }).err(), None);
}
