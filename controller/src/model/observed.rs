//! The input of the VM planner.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bellows_shared::config::VirtualMachineConfigSpec;
use bellows_shared::data_volume::DataVolume;
use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::operation::VirtualMachineOperation;
use bellows_shared::vm::VirtualMachine;
use jiff::Timestamp;

use super::connection::ConnectionState;
use super::disruption_budget::DisruptionBudget;
use super::instancetype::InstancetypeLookup;
use super::node::{Drain, NodeState};
use super::pod::RunnerPod;
use super::pvc::Pvc;
use super::reason::{Cause, Reason};
use super::worker_state::WorkerState;

/// A resize that completes within this time needs one status write, and never shows the phase `Scaling`.
pub const SCALING_PHASE_DELAY: Duration = Duration::from_millis(1500);

/// The objects that belong to one namespace and VM name. Any of them may be stale.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub vm_name: String,
    pub vm: Option<Arc<VirtualMachine>>,
    /// Runner pods, including those of earlier VMs with this name.
    pub pods: Vec<Arc<RunnerPod>>,
    /// In order of creation.
    pub operations: Vec<Arc<VirtualMachineOperation>>,
    /// In order of creation.
    pub migrations: Vec<Arc<VirtualMachineMigration>>,
    /// The VM's helper pods, which run no guest.
    pub helpers: Vec<Arc<RunnerPod>>,
    /// The PVCs that the VM references or has locked, by name.
    pub pvcs: BTreeMap<String, Arc<Pvc>>,
    /// The names in `pvcs` that are unbound and have the binding mode `WaitForFirstConsumer`.
    pub pvcs_awaiting_consumer: BTreeSet<String>,
    /// For each PVC that the VM needs for writing: one of its other readers, if any is known.
    pub other_readers: BTreeMap<String, String>,
    /// True if the namespace is being deleted, so that the API server rejects every new object.
    pub is_namespace_terminating: bool,
    pub data_volumes: BTreeMap<String, Arc<DataVolume>>,
    pub instancetype: InstancetypeLookup,
    pub preference: InstancetypeLookup,
    pub budget: Option<Arc<DisruptionBudget>>,
    /// True if the migration scheduler has admitted the VM's queue request.
    pub is_migration_admitted: bool,
    /// Whether the [unconfirmed target](Self::find_unconfirmed_target) has received the guest.
    /// `None` if it did not respond.
    pub target_has_guest: Option<bool>,
    /// The entries of `nodes` that are being drained.
    pub drains: BTreeMap<String, Drain>,
    /// The nodes that the pods and the status reference. A deleted Node has no entry.
    pub nodes: BTreeMap<String, NodeState>,
    /// Kubelet's last warning event for each pod that it cannot start, by pod name.
    pub warnings: BTreeMap<String, Cause>,
    /// The last log lines of the current run's pod, if its runner exited abnormally.
    pub log_tail: Option<String>,
    /// The control connection to the current run's pod.
    pub connection: ConnectionState,
    pub worker_state: WorkerState,
    pub config: Arc<VirtualMachineConfigSpec>,
    /// True if the API server supports in-place pod resize.
    pub are_pods_resizable: bool,
    pub now: Timestamp,
    /// The planner's only source of randomness.
    pub seed: u64,
}

impl Observed {
    pub fn find_pod(&self, pod_name: &str) -> Option<&Arc<RunnerPod>> {
        self.pods.iter().find(|pod| pod.name == pod_name)
    }

    pub fn find_helper_pod(&self, pod_name: &str) -> Option<&Arc<RunnerPod>> {
        self.helpers.iter().find(|pod| pod.name == pod_name)
    }

    pub fn get_pvc(&self, pvc_name: &str) -> Result<&Arc<Pvc>, Cause> {
        self.pvcs.get(pvc_name).ok_or_else(|| Cause::new(Reason::PvcNotFound, format!("PVC {pvc_name} does not exist")))
    }

    /// Returns the stored `status.podName`: the name of the current run's pod.
    pub fn get_pod_name(&self) -> Option<&str> {
        self.vm.as_ref()?.status.as_ref()?.pod_name.as_deref()
    }

    pub fn list_node_names(&self) -> impl Iterator<Item = &String> {
        let status_node = self.vm.as_ref().and_then(|vm| vm.status.as_ref()?.node.as_ref());
        self.pods.iter().chain(&self.helpers).filter_map(|pod| pod.node_name.as_ref()).chain(status_node)
    }

    pub fn get_node_state(&self, node_name: &str) -> NodeState {
        self.nodes.get(node_name).copied().unwrap_or(NodeState::Fenced)
    }

    /// Returns `Some` if the VM or an orphaned guest needs an overlay address. The inner value is its current address.
    pub fn get_overlay_address_request(&self) -> Option<Option<Ipv4Addr>> {
        let status_address = self.vm.as_ref().and_then(|vm| vm.status.as_ref()?.extra_net_ip.as_ref()?.parse().ok());
        let pod_address = self.pods.iter().find_map(|pod| Some(pod.find_overlay_network()?.address?.ip));
        let address = status_address.or(pod_address);
        (address.is_some() || self.vm.as_ref().is_some_and(|vm| vm.spec.has_overlay_address())).then_some(address)
    }

    /// Returns true unless a resize has been in progress for [`SCALING_PHASE_DELAY`].
    pub fn is_within_scaling_delay(&self) -> bool {
        self.worker_state.resizing_since.is_none_or(|start_time| self.now < start_time + SCALING_PHASE_DELAY)
    }

    /// Returns true if the VM must be read from the API server, because the plan may reject an operation or a
    /// migration, or release a deleted VM's finalizers and PVC locks.
    pub fn needs_live_vm_read(&self) -> bool {
        let next_operation = self.operations.iter().find(|operation| !operation.is_finished());
        let applied_uid = self.vm.as_ref().and_then(|vm| vm.status.as_ref()?.last_operation_uid.as_ref());
        let vm_uid = self.vm.as_ref().and_then(|vm| vm.metadata.uid.as_ref());
        let mut holders = self.pvcs.values().flat_map(|pvc| pvc.list_vm_holders_named(&self.vm_name));
        next_operation.is_some_and(|operation| operation.metadata.uid.as_ref() != applied_uid)
            || (self.vm.is_none() && self.pods.iter().chain(&self.helpers).any(|pod| pod.has_finalizer()))
            || self
                .migrations
                .iter()
                .any(|migration| !migration.is_finished() && (vm_uid.is_none() || migration.get_phase().is_none()))
            || holders.any(|holder| Some(&holder.uid) != vm_uid)
    }

    /// Returns the name of a pod that the status references and the cache lacks. It must be read from the API server.
    pub fn find_pod_missing_from_cache(&self) -> Option<&str> {
        let migration = self.vm.as_ref().and_then(|vm| vm.status.as_ref()?.get_active_migration());
        self.get_pod_name()
            .into_iter()
            .chain(migration.map(|migration_record| &*migration_record.target_pod_name))
            .find(|pod_name| self.find_pod(pod_name).is_none())
    }

    /// Returns the migration's target pod if kubelet reports it as started. That needs confirmation from the runner,
    /// because a restarted kubelet reports every running container as started.
    pub fn find_unconfirmed_target(&self) -> Option<&Arc<RunnerPod>> {
        let migration_record = self.vm.as_ref()?.status.as_ref()?.get_active_migration()?;
        self.find_pod(&migration_record.target_pod_name).filter(|target| target.has_started)
    }

    /// Returns the nodes that must be read from the API server, because the plan may treat them as fenced.
    pub fn list_possibly_fenced_nodes(&self) -> BTreeSet<String> {
        let may_be_fenced = |node_name: &&String| match self.get_node_state(node_name) {
            NodeState::Ready => false,
            NodeState::Lost { .. } => self.config.lost_node_timeout_seconds.is_some(),
            NodeState::Fenced => true,
        };
        self.list_node_names().filter(may_be_fenced).cloned().collect()
    }
}
