//! The input of one simulation run, and how it is generated. Every event is valid in every state, so proptest can
//! shrink a schedule by removing any of them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::{bool, option};

use super::cache::Kind;
use crate::reconcilers::virtual_machine::planner::tests::fake_cluster::{HibernationTrigger, NODE_NAMES};

pub const PVC_NAMES: [&str; 2] = ["x", "y"];
const MAX_VM_COUNT: usize = 3;
const MAX_EVENT_COUNT: usize = 60;

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub lost_node_timeout_seconds: Option<i32>,
    pub vms: Vec<VmSettings>,
    /// Whether the cluster converges before the first event.
    pub starts_converged: bool,
    /// Pairs of a VM index and an event. All indexes are taken modulo the length of their list.
    pub events: Vec<(usize, Event)>,
}

#[derive(Clone, Debug)]
pub struct VmSettings {
    pub strategy: &'static str,
    pub has_overlay_address: bool,
    pub can_hibernate: bool,
    pub disk: Option<Disk>,
}

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub pvc_name: &'static str,
    pub read_only: bool,
    pub is_hotpluggable: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Runs this many rounds. A round is one reconcile, and one step of each of the VM's pods and runners.
    RunRounds(usize),
    /// Creates a migration unless one is unfinished, and runs rounds until it is at this point.
    RunMigrationUntil(MigrationPoint),
    /// Sends the triggers that lead to this point, and advances only the runners until one reaches it.
    RunHibernationUntil(HibernationPoint),
    TriggerHibernators(HibernationTrigger),
    Reconcile,
    AdvancePod(usize),
    AdvanceRunner(usize),
    Wait {
        duration_seconds: u64,
    },

    /// Also recreates the VM if it has been deleted.
    SetStrategy(&'static str),
    SetPaused(bool),
    /// Replaces any disk on the same PVC.
    AddDisk(Disk),
    RemoveDisk(usize),
    CreateOperation {
        action: &'static str,
        force: bool,
    },
    Migrate {
        post_copy: bool,
    },
    CancelMigration,
    DeleteVm,
    OrphanVm,

    /// Applies to a later write for this VM.
    ArmWriteFault(WriteSelector, WriteFault),
    DeliverDelayedWrite(usize),
    StallWatch(Kind),
    ResumeWatches,
    /// Starts a new leader, whose watch of `stalled_kind` lags by `lag_step_count` rounds and events.
    FailOver {
        stalled_kind: Option<Kind>,
        lag_step_count: usize,
    },
    PartitionNode(&'static str),
    FenceNode(&'static str),
    RecoverNode(&'static str),
    /// The kubelets report every running container as having passed its startup probe.
    RestartKubelets,
    DeletePod {
        pod_index: usize,
        grace_seconds: i64,
    },
    /// The pod garbage collector sets a terminal phase on a pod of a node that is not ready.
    MarkPodFailed(usize),
    TerminateContainer {
        container_index: usize,
        has_exit_message: bool,
    },
    InterruptTransfer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MigrationPoint {
    TargetCreated,
    Transferring,
    Switching,
    TargetExecuting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HibernationPoint {
    Saving,
    Hibernated,
    WaitingForMemory,
    Waking,
}

impl HibernationPoint {
    pub const ALL: [Self; 4] = [Self::Saving, Self::Hibernated, Self::WaitingForMemory, Self::Waking];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteSelector {
    Any { skip_count: usize },
    PodCreation,
    PvcUpdate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteFault {
    /// The API server rejects a new pod. Any other write is lost.
    Rejected,
    RequestLost,
    ResponseLost,
    /// The request times out, and may take effect later.
    Delayed,
}

pub fn generate_schedule() -> impl Strategy<Value = Schedule> {
    let vm_settings =
        (generate_run_strategy(), bool::weighted(0.15), bool::ANY, option::weighted(0.55, generate_disk())).prop_map(
            |(strategy, has_overlay_address, can_hibernate, disk)| VmSettings {
                strategy,
                has_overlay_address,
                can_hibernate,
                disk,
            },
        );
    // Rare states need several related events in sequence, so most schedules focus on storage, node outages or
    // hibernation.
    let events = prop_oneof![
        2 => generate_events(prop_oneof![
            2 => generate_progress_event(),
            1 => generate_user_event(),
            1 => generate_fault(),
        ]),
        2 => generate_events(generate_storage_event()),
        2 => generate_events(generate_outage_event()),
        1 => generate_events(generate_hibernation_event()),
    ];
    (option::weighted(0.6, Just(60)), vec(vm_settings, 1..=MAX_VM_COUNT), bool::weighted(0.8), events).prop_map(
        |(lost_node_timeout_seconds, vms, starts_converged, events)| Schedule {
            lost_node_timeout_seconds,
            vms,
            starts_converged,
            events,
        },
    )
}

fn generate_events(event: impl Strategy<Value = Event>) -> impl Strategy<Value = Vec<(usize, Event)>> {
    let vm_index = prop_oneof![1 => Just(0), 1 => 0..MAX_VM_COUNT];
    vec((vm_index, event), 0..=MAX_EVENT_COUNT)
}

fn generate_storage_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => (1..5usize).prop_map(Event::RunRounds),
        3 => generate_disk().prop_map(Event::AddDisk),
        2 => (0..PVC_NAMES.len()).prop_map(Event::RemoveDisk),
        1 => select(&["Always", "Halted"][..]).prop_map(Event::SetStrategy),
        4 => generate_controller_fault(),
        3 => generate_progress_event(),
        1 => generate_node_fault(),
    ]
}

fn generate_outage_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        10 => generate_progress_event(),
        2 => Just(Event::Wait { duration_seconds: 80 }),
        5 => generate_node_fault(),
        2 => generate_user_event(),
        1 => generate_controller_fault(),
    ]
}

fn generate_hibernation_event() -> impl Strategy<Value = Event> {
    use HibernationTrigger::*;
    prop_oneof![
        6 => select(&HibernationPoint::ALL[..]).prop_map(Event::RunHibernationUntil),
        1 => select(&[IdleTimeout, Traffic, TrafficWithoutMemory][..]).prop_map(Event::TriggerHibernators),
        2 => select(&["Hibernate", "Wake"][..]).prop_map(|action| Event::CreateOperation { action, force: false }),
        6 => generate_progress_event(),
        2 => generate_user_event(),
        3 => generate_fault(),
        1 => Just(Event::TerminateContainer { container_index: 0, has_exit_message: false }),
        1 => Just(Event::FailOver { stalled_kind: None, lag_step_count: 0 }),
        1 => Just(Event::PartitionNode(NODE_NAMES[0])),
        1 => Just(Event::RecoverNode(NODE_NAMES[0])),
    ]
}

fn generate_run_strategy() -> impl Strategy<Value = &'static str> {
    select(&["Always", "Always", "Always", "RerunOnFailure", "RerunOnFailure", "Once", "Manual", "Halted"][..])
}

fn generate_disk() -> impl Strategy<Value = Disk> {
    let pvc_name = prop_oneof![3 => Just(PVC_NAMES[0]), 1 => Just(PVC_NAMES[1])];
    (pvc_name, bool::ANY, bool::weighted(0.85)).prop_map(|(pvc_name, read_only, is_hotpluggable)| Disk {
        pvc_name,
        read_only,
        is_hotpluggable,
    })
}

fn generate_progress_event() -> impl Strategy<Value = Event> {
    use MigrationPoint::*;
    prop_oneof![
        8 => (1..8usize).prop_map(Event::RunRounds),
        4 => Just(Event::Reconcile),
        2 => select(&[TargetCreated, Transferring, Switching, TargetExecuting][..]).prop_map(Event::RunMigrationUntil),
        2 => (0..4usize).prop_map(Event::AdvancePod),
        2 => (0..4usize).prop_map(Event::AdvanceRunner),
        4 => select(&[1, 20, 80, 80, 400][..]).prop_map(|duration_seconds| Event::Wait { duration_seconds }),
    ]
}

fn generate_user_event() -> impl Strategy<Value = Event> {
    let action = select(&["Start", "Stop", "Restart"][..]);
    prop_oneof![
        6 => generate_run_strategy().prop_map(Event::SetStrategy),
        1 => bool::ANY.prop_map(Event::SetPaused),
        10 => generate_disk().prop_map(Event::AddDisk),
        5 => (0..PVC_NAMES.len()).prop_map(Event::RemoveDisk),
        6 => (action, bool::ANY).prop_map(|(action, force)| Event::CreateOperation { action, force }),
        5 => bool::weighted(0.5).prop_map(|post_copy| Event::Migrate { post_copy }),
        3 => Just(Event::CancelMigration),
        1 => Just(Event::DeleteVm),
        1 => Just(Event::OrphanVm),
    ]
}

fn generate_fault() -> impl Strategy<Value = Event> {
    prop_oneof![generate_controller_fault(), generate_node_fault()]
}

fn generate_controller_fault() -> impl Strategy<Value = Event> {
    use WriteFault::*;
    let selector = prop_oneof![
        (0..4usize).prop_map(|skip_count| WriteSelector::Any { skip_count }),
        Just(WriteSelector::PodCreation),
        Just(WriteSelector::PvcUpdate),
    ];
    let fault = select(&[RequestLost, Rejected, ResponseLost, Delayed, Delayed][..]);
    let generate_kind = || select(&Kind::ALL[..]);
    prop_oneof![
        4 => (selector, fault).prop_map(|(selector, fault)| Event::ArmWriteFault(selector, fault)),
        3 => (0..2usize).prop_map(Event::DeliverDelayedWrite),
        2 => generate_kind().prop_map(Event::StallWatch),
        3 => Just(Event::ResumeWatches),
        2 => (option::of(generate_kind()), 0..30usize)
            .prop_map(|(stalled_kind, lag_step_count)| Event::FailOver { stalled_kind, lag_step_count }),
    ]
}

fn generate_node_fault() -> impl Strategy<Value = Event> {
    let generate_node = || select(&NODE_NAMES[..]);
    prop_oneof![
        3 => generate_node().prop_map(Event::PartitionNode),
        1 => generate_node().prop_map(Event::FenceNode),
        5 => generate_node().prop_map(Event::RecoverNode),
        1 => Just(Event::RestartKubelets),
        3 => (0..4usize, select(&[5, 0][..]))
            .prop_map(|(pod_index, grace_seconds)| Event::DeletePod { pod_index, grace_seconds }),
        1 => (0..4usize).prop_map(Event::MarkPodFailed),
        4 => (0..4usize, bool::ANY).prop_map(|(container_index, has_exit_message)| {
            Event::TerminateContainer { container_index, has_exit_message }
        }),
        1 => Just(Event::InterruptTransfer),
    ]
}
