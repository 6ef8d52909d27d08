//! A model of the planner's environment, for one VM name: versioned API objects, kubelets, and the running containers.

mod api_server;
mod controller;
mod hibernation;
mod kubelet;
mod runner;
mod user_actions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bellows_shared::config::VirtualMachineConfigSpec;
use bellows_shared::migration::VirtualMachineMigration as Migration;
use bellows_shared::operation::VirtualMachineOperation as Operation;
use bellows_shared::vm::{PrintableStatus, VirtualMachine, VirtualMachineStatus};
use jiff::Timestamp;
use serde_json::Value;

pub use self::hibernation::HibernationTrigger;
pub use self::runner::{Container, Role};
use crate::model::{DesiredState, DisruptionBudget, NodeState, Pvc, RunnerPod, Termination, WorkerState};

pub const NODE_NAMES: [&str; 2] = ["a", "b"];

/// The API server's objects, or a cache of them.
#[derive(Clone, Default)]
pub struct StoredObjects {
    pub vm: Option<Arc<VirtualMachine>>,
    pub pods: Vec<Arc<RunnerPod>>,
    pub helpers: Vec<Arc<RunnerPod>>,
    pub operations: Vec<Arc<Operation>>,
    pub migrations: Vec<Arc<Migration>>,
    pub pvcs: Vec<Arc<Pvc>>,
    pub budget: Option<Arc<DisruptionBudget>>,
    pub nodes: BTreeMap<String, NodeState>,
}

impl StoredObjects {
    /// Returns the runner pods, followed by the helper pods.
    pub fn list_pods(&self) -> impl Iterator<Item = &Arc<RunnerPod>> {
        self.pods.iter().chain(&self.helpers)
    }

    pub fn get_status(&self) -> Option<&VirtualMachineStatus> {
        self.vm.as_ref()?.status.as_ref()
    }
}

#[derive(Default)]
pub struct FakeCluster {
    pub vm_name: String,
    pub now: Timestamp,
    pub stored_objects: StoredObjects,
    pub config: Arc<VirtualMachineConfigSpec>,
    /// The node of each executing guest, by pod UID. Removing an entry kills the guest's container.
    pub guests: BTreeMap<String, String>,
    /// The error with which the API server rejects new pods.
    pub pod_creation_error: Option<&'static str>,
    /// Whether guests hang while they boot.
    pub does_boot_hang: bool,
    /// The UIDs of the operations that have taken effect, in order.
    pub applied_operation_uids: Vec<String>,
    pub worker_state: WorkerState,
    /// The names of the runner pods whose guest has been transferred to a migration target.
    pub migrated_pod_names: BTreeSet<String>,
    /// The controller's index of PVC readers: for each PVC, another VM that mounts it read-only.
    pub other_readers: BTreeMap<String, String>,
    /// The running containers, by pod UID.
    containers: BTreeMap<String, Container>,
    /// Exits that kubelet has yet to report, by pod UID.
    unreported_exits: BTreeMap<String, Termination>,
    /// The only node that a pod may be scheduled to, by pod UID.
    required_nodes: BTreeMap<String, String>,
    /// The pod that the controller is connected to, and the desired state that it has sent.
    session: Option<(String, DesiredState)>,
    last_version: u64,
}

impl FakeCluster {
    /// Creates a cluster with one new VM. `spec` is merged into a minimal spec.
    pub fn with_vm(spec: Value) -> Self {
        let mut fake_cluster = Self::without_vm("vm");
        fake_cluster.create_vm(spec);
        fake_cluster
    }

    pub fn without_vm(vm_name: &str) -> Self {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut fake_cluster = Self { vm_name: vm_name.into(), now, ..Self::default() };
        fake_cluster.stored_objects.nodes = NODE_NAMES.map(|node_name| (node_name.to_owned(), NodeState::Ready)).into();
        fake_cluster
    }

    pub fn with_running_vm(spec: Value) -> Self {
        let mut fake_cluster = Self::with_vm(spec);
        fake_cluster.run_until_stable();
        assert_eq!(fake_cluster.get_printable_status(), PrintableStatus::Running);
        fake_cluster
    }

    /// Copies the state that all VMs of a cluster share: the clock, the version counter, the nodes and the PVCs.
    pub fn copy_shared_state(&mut self, source_fake_cluster: &Self) {
        self.now = source_fake_cluster.now;
        self.last_version = source_fake_cluster.last_version;
        self.stored_objects.nodes.clone_from(&source_fake_cluster.stored_objects.nodes);
        self.stored_objects.pvcs.clone_from(&source_fake_cluster.stored_objects.pvcs);
    }

    /// Returns a number that is unique in the cluster, for a resource version, a UID or a seed.
    pub fn allocate_version(&mut self) -> u64 {
        self.last_version += 1;
        self.last_version
    }

    pub fn get_status(&self) -> &VirtualMachineStatus {
        self.stored_objects.get_status().unwrap()
    }

    pub fn get_printable_status(&self) -> PrintableStatus {
        self.get_status().printable_status.unwrap()
    }

    pub fn get_condition_reason(&self, condition_type: &str) -> Option<&str> {
        self.get_status().find_condition(condition_type).map(|condition| &*condition.reason)
    }

    pub fn get_pod_name(&self) -> String {
        self.get_status().pod_name.clone().unwrap()
    }

    /// Runs the controller, kubelets and runners, with no time passing, until all are idle. Returns the controller's
    /// requeue time.
    pub fn run_until_stable(&mut self) -> Option<Timestamp> {
        for _ in 0..200 {
            let requeue_at = self.reconcile_until_idle();
            assert!(self.guests.len() <= 1, "expected at most one running guest, got {:?}", self.guests);
            let pods: Vec<_> = self.stored_objects.list_pods().cloned().collect();
            if !pods.iter().any(|pod| self.advance_pod(pod) || self.advance_runner(&pod.uid)) {
                return requeue_at;
            }
        }
        panic!("the simulated cluster is not idle after 200 steps");
    }

    /// Advances the clock. The controller runs only at its requeue times.
    pub fn advance_clock(&mut self, duration_seconds: u64) {
        let end_time = self.now + Duration::from_secs(duration_seconds);
        while let Some(requeue_at) = self.run_until_stable().filter(|&requeue_at| requeue_at <= end_time) {
            assert!(requeue_at > self.now, "requeue time {requeue_at} is not after the current time {}", self.now);
            self.now = requeue_at;
        }
        self.now = end_time;
    }
}
