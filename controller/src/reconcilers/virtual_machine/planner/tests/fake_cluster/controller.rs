//! A model of the controller outside the planner: its live reads, its session with the runner, and its in-memory state.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{FakeCluster, Role, StoredObjects};
use crate::model::{ConnectionState, DesiredState, Observed, RunnerPod, RunnerReport, RunnerState, WorkerState};
use crate::reconcilers::virtual_machine::planner;
use crate::reconcilers::virtual_machine::planner::plan::Plan;

impl FakeCluster {
    /// Plans from `cache`, which may be stale, and passes the plan's requests to the session.
    pub fn plan_vm_from_cache(&mut self, cache: StoredObjects, seed: u64) -> (Observed, Plan) {
        let mut observed = Observed { seed, ..self.observe_vm_with_live_reads(cache) };
        self.session.take_if(|(pod_name, _)| Some(&**pod_name) != observed.get_pod_name());
        let current_pod = observed.get_pod_name().and_then(|name| observed.find_pod(name));
        observed.connection = current_pod.map(|pod| self.build_connection_state(pod)).unwrap_or_default();

        let mut plan = planner::plan_vm(&observed);
        if plan.needs_overlay_address {
            let vm_uid = observed.vm.as_ref().unwrap().uid().unwrap();
            self.worker_state.last_address_allocation =
                Some((vm_uid, Ok((Ipv4Addr::new(10, 100, 0, 2), 16)), self.now));
            observed.worker_state = self.worker_state.clone();
            plan = planner::plan_vm(&observed);
        }
        if let Some(sizing) = plan.sizing.take() {
            self.worker_state.sizing = sizing;
        }
        if let Some(control) = &plan.control {
            self.session = Some((control.pod_name.clone(), control.desired_state.clone()));
        }
        (observed, plan)
    }

    /// The counterpart of [`crate::reconcilers::virtual_machine::observe::observe_vm`].
    fn observe_vm_with_live_reads(&self, cache: StoredObjects) -> Observed {
        let mut observed = self.observe_cache(&cache);
        if observed.needs_live_vm_read() && self.stored_objects.vm.is_some() {
            observed = self.observe_cache(&StoredObjects { vm: self.stored_objects.vm.clone(), ..cache });
        }
        let missing_pod =
            self.stored_objects.pods.iter().find(|pod| Some(&*pod.name) == observed.find_pod_missing_from_cache());
        observed.pods.extend(missing_pod.cloned());
        let missing_pod_names = planner::list_uncached_attachments(&observed);
        observed
            .helpers
            .extend(self.stored_objects.helpers.iter().filter(|pod| missing_pod_names.contains(&pod.name)).cloned());
        for node_name in observed.list_possibly_fenced_nodes() {
            observed.nodes.insert(node_name.clone(), self.stored_objects.nodes[&node_name]);
        }
        let reachable_target = observed.find_unconfirmed_target().filter(|pod| self.is_node_ready(pod));
        observed.target_has_guest =
            reachable_target.and_then(|pod| Some(!self.get_container(&pod.uid)?.build_state().is_awaiting_migration));
        observed
    }

    /// The counterpart of [`crate::cache::Cache::observe_vm`].
    fn observe_cache(&self, cache: &StoredObjects) -> Observed {
        let spec_pvc_names = cache.vm.iter().flat_map(|vm| vm.spec.list_pvc_uses()).map(|pvc_use| pvc_use.pvc_name);
        let status_volumes = cache.get_status().into_iter().flat_map(|status| &status.volume_status);
        let pvc_names: Vec<_> = spec_pvc_names.chain(status_volumes.map(|volume| &*volume.claim_name)).collect();
        let pvcs = (cache.pvcs.iter())
            .filter(|pvc| pvc_names.contains(&&*pvc.name) || pvc.list_vm_holders_named(&self.vm_name).count() > 0);
        Observed {
            vm_name: self.vm_name.clone(),
            vm: cache.vm.clone(),
            pods: cache.pods.clone(),
            helpers: cache.helpers.clone(),
            operations: cache.operations.clone(),
            migrations: cache.migrations.clone(),
            pvcs: pvcs.map(|pvc| (pvc.name.clone(), pvc.clone())).collect(),
            budget: cache.budget.clone(),
            nodes: cache.nodes.clone(),
            other_readers: self.other_readers.clone(),
            is_migration_admitted: true,
            are_pods_resizable: true,
            config: self.config.clone(),
            worker_state: self.worker_state.clone(),
            now: self.now,
            ..Observed::default()
        }
    }

    fn build_connection_state(&self, pod: &RunnerPod) -> ConnectionState {
        let (RunnerState::Running { started_at, .. }, Some(run_config)) = (&pod.runner_state, &pod.run_config) else {
            return ConnectionState::Connecting;
        };
        let Some(container) = self.get_container(&pod.uid).filter(|_| self.is_node_ready(pod)) else {
            return ConnectionState::Down { disconnected_at: *started_at, error: "connection timed out".into() };
        };
        let default_state = DesiredState::default();
        let desired_state = self.session.as_ref().map_or(&default_state, |(_, desired_state)| desired_state);
        let memory = desired_state.memory.unwrap_or(run_config.size.memory.used);
        ConnectionState::Up(Box::new(RunnerReport {
            is_booted: !self.does_boot_hang && !matches!(container.role, Role::Incoming(_)),
            is_paused: desired_state.is_paused,
            state: container.build_state(),
            vcpu_count: desired_state.vcpu_count.unwrap_or(run_config.size.cpus.used.to_vcpus()),
            attempted_vcpus: desired_state.vcpu_count,
            memory,
            requested_memory: memory,
            attempted_memory: desired_state.memory,
            ..RunnerReport::default()
        }))
    }

    /// Clears the controller's in-memory state.
    pub fn restart_controller(&mut self) {
        self.worker_state = WorkerState::default();
        self.session = None;
    }

    pub fn get_session(&self) -> Option<(String, DesiredState)> {
        self.session.clone()
    }

    /// Reconciles once with a current cache. Returns whether it changed any state, and its requeue time.
    pub fn reconcile_vm(&mut self) -> (bool, Option<Timestamp>) {
        let previous_session = self.get_session();
        let (mut observed, plan) = self.plan_vm_from_cache(self.stored_objects.clone(), self.last_version);
        let has_changed_state = !plan.steps.is_empty() || previous_session != self.session;
        for step in plan.steps {
            assert!(self.apply_step(step, &mut observed.vm), "a step that was planned from current objects conflicted");
        }
        (has_changed_state, plan.requeue_at)
    }

    /// Runs only the controller until it is idle, and returns its requeue time.
    pub fn reconcile_until_idle(&mut self) -> Option<Timestamp> {
        let idle_result = (0..100).map(|_| self.reconcile_vm()).find(|(has_changed_state, _)| !has_changed_state);
        idle_result.expect("the controller is not idle after 100 reconciles").1
    }
}
