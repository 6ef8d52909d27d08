//! Several VMs on the same nodes and PVCs, and a controller whose requests can fail.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bellows_shared::vm::VirtualMachine;
use jiff::Timestamp;

use super::cache::{Cache, Kind};
use super::coverage::{Coverage, CoveragePoint};
use super::invariants::{self, Violation};
use super::schedule::{PVC_NAMES, Schedule, VmSettings, WriteFault, WriteSelector};
use crate::model::{FailedCreation, RunnerPod};
use crate::reconcilers::virtual_machine::planner;
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::tests::fake_cluster::{FakeCluster, StoredObjects};

/// The controller's read and write timeouts, plus the API server's write timeout.
const MAX_WRITE_DELAY: Duration = Duration::from_secs(64);
const MAX_ROUND_COUNT: usize = 100;

/// The simulation's state for one VM name.
pub struct SimulatedVm {
    pub fake_cluster: FakeCluster,
    pub settings: VmSettings,
    pub cache: Cache,
    /// The stored objects after each round and each event.
    pub history: Vec<StoredObjects>,
    pub armed_fault: Option<(WriteSelector, WriteFault)>,
    pub delayed_writes: Vec<DelayedWrite>,
    /// The UIDs of the pods for which `lostNodeTimeoutSeconds` permits a second guest.
    pub timed_out_pod_uids: BTreeSet<String>,
    /// This VM's entries in the controller's index of readers.
    pub read_only_pvcs: BTreeSet<String>,
    /// The requeue time from the last reconcile.
    requeue_at: Option<Timestamp>,
}

pub struct DelayedWrite {
    pub deadline: Timestamp,
    pub step: Step,
    pub vm: Option<Arc<VirtualMachine>>,
}

pub struct Cluster {
    pub vms: Vec<SimulatedVm>,
    pub stalled_kinds: BTreeSet<Kind>,
    pub coverage: Coverage,
}

impl Cluster {
    pub fn new(schedule: &Schedule) -> Self {
        let build_simulated_vm = |(vm_index, settings): (usize, &VmSettings)| {
            let mut fake_cluster = FakeCluster::without_vm(&format!("vm{vm_index}"));
            Arc::make_mut(&mut fake_cluster.config).lost_node_timeout_seconds = schedule.lost_node_timeout_seconds;
            SimulatedVm {
                fake_cluster,
                settings: settings.clone(),
                cache: Cache::default(),
                history: Vec::new(),
                armed_fault: None,
                delayed_writes: Vec::new(),
                timed_out_pod_uids: BTreeSet::new(),
                read_only_pvcs: BTreeSet::new(),
                requeue_at: None,
            }
        };
        let vms = schedule.vms.iter().enumerate().map(build_simulated_vm).collect();
        let mut cluster = Self { vms, stalled_kinds: BTreeSet::new(), coverage: Coverage::default() };
        cluster.edit_fake_cluster(0, |fake_cluster| {
            PVC_NAMES.into_iter().for_each(|pvc_name| fake_cluster.create_pvc(pvc_name))
        });
        for (vm_index, settings) in schedule.vms.iter().enumerate() {
            cluster.edit_fake_cluster(vm_index, |fake_cluster| fake_cluster.create_vm(settings.build_spec()));
        }
        cluster.record_history();
        cluster
    }

    /// Edits one VM's fake cluster, and propagates the state that VMs share to the others.
    pub fn edit_fake_cluster<T>(&mut self, vm_index: usize, apply_edit: impl FnOnce(&mut FakeCluster) -> T) -> T {
        let (earlier_vms, remaining_vms) = self.vms.split_at_mut(vm_index);
        let (simulated_vm, later_vms) = remaining_vms.split_first_mut().unwrap();
        let result = apply_edit(&mut simulated_vm.fake_cluster);
        earlier_vms
            .iter_mut()
            .chain(later_vms)
            .for_each(|other_vm| other_vm.fake_cluster.copy_shared_state(&simulated_vm.fake_cluster));
        result
    }

    pub fn record_history(&mut self) {
        self.vms
            .iter_mut()
            .for_each(|simulated_vm| simulated_vm.history.push(simulated_vm.fake_cluster.stored_objects.clone()));
    }

    pub fn sync_caches(&mut self) {
        for simulated_vm in &mut self.vms {
            simulated_vm.cache.sync_watches(&simulated_vm.fake_cluster.stored_objects, &self.stalled_kinds);
        }
    }

    /// Reconciles the VM at `vm_index` once. Returns whether it planned a write or changed any state.
    pub fn reconcile_vm(&mut self, vm_index: usize) -> bool {
        let other_readers = self.list_other_vms(vm_index).flat_map(|other_vm| {
            other_vm
                .read_only_pvcs
                .iter()
                .map(|pvc_name| (pvc_name.clone(), format!("VirtualMachine n/{}", other_vm.fake_cluster.vm_name)))
        });
        self.vms[vm_index].fake_cluster.other_readers = other_readers.collect();
        let simulated_vm = &mut self.vms[vm_index];
        simulated_vm.cache.sync_watches(&simulated_vm.fake_cluster.stored_objects, &self.stalled_kinds);
        let cached_objects = simulated_vm.cache.objects.clone();
        let previous_session = simulated_vm.fake_cluster.get_session();
        let (mut observed, plan) = self.edit_fake_cluster(vm_index, |fake_cluster| {
            let seed = fake_cluster.allocate_version();
            fake_cluster.plan_vm_from_cache(cached_objects, seed)
        });
        let simulated_vm = &mut self.vms[vm_index];
        simulated_vm.cache.store_live_reads(&observed);
        simulated_vm.requeue_at = plan.requeue_at;
        let previous_pvcs =
            std::mem::replace(&mut simulated_vm.read_only_pvcs, planner::list_read_only_pvcs(&observed));
        let has_changed_state = !plan.steps.is_empty()
            || previous_session != simulated_vm.fake_cluster.get_session()
            || previous_pvcs != simulated_vm.read_only_pvcs;
        for step in plan.steps {
            if !self.send_write(vm_index, step, &mut observed.vm) {
                break;
            }
        }
        has_changed_state
    }

    fn list_other_vms(&self, vm_index: usize) -> impl Iterator<Item = &SimulatedVm> {
        self.vms[..vm_index].iter().chain(&self.vms[vm_index + 1..])
    }

    /// Applies `step`, subject to any armed fault. Returns whether the plan continues.
    fn send_write(&mut self, vm_index: usize, step: Step, vm: &mut Option<Arc<VirtualMachine>>) -> bool {
        // The step's list requests precede its write, which a fault may delay.
        if let Step::ReplaceSharedPvcLock(pvc, _) = &step {
            if self
                .list_other_vms(vm_index)
                .any(|other_vm| has_reader(&other_vm.fake_cluster.stored_objects, &pvc.name))
            {
                return false;
            }
            self.coverage.reached_points.insert(CoveragePoint::SharedPvcLockReplaced);
        }
        let simulated_vm = &mut self.vms[vm_index];
        let fault = simulated_vm.take_fault(&step);
        if let (Step::CreatePod(new_pod), Some(_)) = (&step, fault) {
            let (pod_name, attempt) = (new_pod.name.clone(), new_pod.attempt);
            simulated_vm.fake_cluster.worker_state.failed_creation =
                Some(FailedCreation { pod_name, attempt, is_rejected: false, error: "timed out".into() });
        }
        match fault {
            Some(WriteFault::Rejected) if WriteSelector::PodCreation.matches_step(&step) => {
                simulated_vm.fake_cluster.pod_creation_error = Some("exceeded quota");
            }
            Some(WriteFault::Rejected | WriteFault::RequestLost) => return false,
            Some(WriteFault::Delayed) => {
                simulated_vm.delayed_writes.push(DelayedWrite {
                    deadline: simulated_vm.fake_cluster.now + MAX_WRITE_DELAY,
                    step,
                    vm: vm.clone(),
                });
                return false;
            }
            Some(WriteFault::ResponseLost) | None => {}
        }

        let is_pvc_update = WriteSelector::PvcUpdate.matches_step(&step);
        // With all watches running, the next reconcile observes the write anyway.
        let previous_objects =
            (!self.stalled_kinds.is_empty()).then(|| simulated_vm.fake_cluster.stored_objects.clone());
        let is_accepted = self.edit_fake_cluster(vm_index, |fake_cluster| fake_cluster.apply_step(step, vm));
        self.vms[vm_index].fake_cluster.pod_creation_error = None;
        self.coverage.record_point_if(CoveragePoint::PvcUpdateConflicted, is_pvc_update && !is_accepted);
        if fault == Some(WriteFault::ResponseLost) {
            return false;
        }
        if let Some(previous_objects) = previous_objects {
            let simulated_vm = &mut self.vms[vm_index];
            simulated_vm.cache.store_response(&previous_objects, &simulated_vm.fake_cluster.stored_objects);
            // All VMs share one cache of PVCs.
            let pvcs = simulated_vm.cache.objects.pvcs.clone();
            self.vms.iter_mut().for_each(|simulated_vm| simulated_vm.cache.objects.pvcs.clone_from(&pvcs));
        }
        is_accepted
    }

    /// Performs one step of a scheduler, a kubelet or a runner, and checks the safety invariants if state changed.
    pub fn run_step(
        &mut self,
        vm_index: usize,
        perform_step: impl FnOnce(&mut FakeCluster) -> bool,
    ) -> Result<bool, Violation> {
        let has_changed_state = self.edit_fake_cluster(vm_index, perform_step);
        if has_changed_state {
            invariants::check_safety(&self.vms)?;
            self.coverage.record_containers(&self.vms);
        }
        Ok(has_changed_state)
    }

    /// Runs one reconcile, then one step of each pod and each container. Returns whether any state changed.
    pub fn run_round(&mut self, vm_index: usize) -> Result<bool, Violation> {
        let mut has_changed_state = self.reconcile_vm(vm_index);
        self.coverage.record_status(&self.vms[vm_index].fake_cluster);
        let pods: Vec<_> = self.vms[vm_index].fake_cluster.stored_objects.list_pods().cloned().collect();
        for pod in pods {
            has_changed_state |= self.run_step(vm_index, |fake_cluster| fake_cluster.advance_pod(&pod))?;
        }
        let pod_uids: Vec<_> =
            self.vms[vm_index].fake_cluster.list_containers().map(|container| container.pod.uid.clone()).collect();
        for pod_uid in pod_uids {
            has_changed_state |= self.run_step(vm_index, |fake_cluster| {
                fake_cluster.kill_container_if_pod_removed(&pod_uid) || fake_cluster.advance_runner(&pod_uid)
            })?;
        }
        Ok(has_changed_state)
    }

    /// Runs rounds until all VMs are idle, and again at each of their timers within `duration`.
    pub fn run_until_stable(&mut self, duration: Duration) -> Result<(), Violation> {
        let end_time = self.vms[0].fake_cluster.now + duration;
        self.run_until_idle((0..self.vms.len()).collect())?;
        while let Some(requeue_at) = self
            .vms
            .iter()
            .filter_map(|simulated_vm| simulated_vm.requeue_at)
            .min()
            .filter(|&requeue_at| requeue_at <= end_time)
        {
            assert!(requeue_at > self.vms[0].fake_cluster.now, "requeue time {requeue_at} is not in the future");
            self.edit_fake_cluster(0, |fake_cluster| fake_cluster.now = requeue_at);
            self.run_until_idle(
                (0..self.vms.len()).filter(|&vm_index| self.vms[vm_index].requeue_at == Some(requeue_at)).collect(),
            )?;
        }
        Ok(())
    }

    /// Runs rounds for the VMs at `pending_indexes` until all are idle. A VM triggers the others only by changing a PVC
    /// or the index of readers.
    fn run_until_idle(&mut self, mut pending_indexes: BTreeSet<usize>) -> Result<(), Violation> {
        let get_shared_state = |simulated_vm: &SimulatedVm| {
            (simulated_vm.fake_cluster.stored_objects.pvcs.clone(), simulated_vm.read_only_pvcs.clone())
        };
        for _ in 0..MAX_ROUND_COUNT {
            for vm_index in std::mem::take(&mut pending_indexes) {
                let previous_state = get_shared_state(&self.vms[vm_index]);
                if self.edit_fake_cluster(vm_index, FakeCluster::delete_ownerless_pods) | self.run_round(vm_index)? {
                    pending_indexes.insert(vm_index);
                }
                if previous_state != get_shared_state(&self.vms[vm_index]) {
                    pending_indexes.extend(0..self.vms.len());
                }
            }
            if pending_indexes.is_empty() {
                return Ok(());
            }
        }
        Err(Violation::NotConverged(format!("the VMs {pending_indexes:?} are not idle after {MAX_ROUND_COUNT} rounds")))
    }
}

/// Returns true if the list requests of `ReplaceSharedPvcLock` would find a reader of `pvc_name` in `stored_objects`.
fn has_reader(stored_objects: &StoredObjects, pvc_name: &String) -> bool {
    let status = stored_objects.get_status();
    let is_reader = |pod: &Arc<RunnerPod>| {
        pod.pvcs.get(pvc_name) == Some(&true)
            && Some(&pod.name) != status.and_then(|status| status.pod_name.as_ref())
            && (pod.may_still_start()
                || !crate::model::fencing::has_stopped(
                    pod,
                    pod.node_name.as_ref().map(|node| stored_objects.nodes[node]),
                ))
    };
    status.is_some_and(|status| status.read_only_claims.contains(pvc_name)) || stored_objects.list_pods().any(is_reader)
}

impl SimulatedVm {
    fn take_fault(&mut self, step: &Step) -> Option<WriteFault> {
        if let Some((WriteSelector::Any { skip_count: skip_count @ 1.. }, _)) = &mut self.armed_fault {
            *skip_count -= 1;
            return None;
        }
        self.armed_fault.take_if(|(selector, _)| selector.matches_step(step)).map(|(_, fault)| fault)
    }
}

impl WriteSelector {
    fn matches_step(self, step: &Step) -> bool {
        match self {
            Self::Any { .. } => true,
            Self::PodCreation => matches!(step, Step::CreatePod(_) | Step::CreateHelperPod(_)),
            Self::PvcUpdate => matches!(
                step,
                Step::LockPvc(..) | Step::UnlockPvc(..) | Step::LockPvcShared(..) | Step::ReplaceSharedPvcLock(..)
            ),
        }
    }
}
