//! The effect of each event of a schedule.

use std::time::Duration;

use bellows_protocol::migration::Stage;
use serde_json::{Value, json};

use super::cache::Kind;
use super::cluster::{Cluster, DelayedWrite};
use super::coverage::{CoveragePoint, find_hibernation_point};
use super::invariants::{self, Violation};
use super::schedule::{Disk, Event, HibernationPoint, MigrationPoint, VmSettings};
use crate::model::{Cause, NodeState, RunnerState};
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::tests::fake_cluster::{FakeCluster, HibernationTrigger, Role};

/// An upper bound on the rounds that a new migration needs to finish.
const MAX_MIGRATION_ROUND_COUNT: usize = 14;
/// An upper bound on the steps of a runner from one [`HibernationPoint`] to another.
const MAX_HIBERNATION_STEP_COUNT: usize = 6;

impl Cluster {
    pub fn apply_event(&mut self, vm_index: usize, event: &Event) -> Result<(), Violation> {
        let vm_index = vm_index % self.vms.len();
        let initial_point = find_hibernation_point(&self.vms[vm_index].fake_cluster);
        match *event {
            Event::RunRounds(round_count) => self.run_rounds(vm_index, round_count, |_| false)?,
            Event::RunMigrationUntil(point) => {
                let is_finished = |fake_cluster: &FakeCluster| {
                    fake_cluster.stored_objects.migrations.iter().all(|migration| migration.is_finished())
                };
                if is_finished(&self.vms[vm_index].fake_cluster) {
                    self.edit_fake_cluster(vm_index, |fake_cluster| fake_cluster.create_migration(json!({})));
                }
                let should_stop =
                    |fake_cluster: &FakeCluster| is_finished(fake_cluster) || has_reached_point(fake_cluster, point);
                self.run_rounds(vm_index, MAX_MIGRATION_ROUND_COUNT, should_stop)?;
            }
            Event::RunHibernationUntil(point) => self.run_hibernation_until(vm_index, point)?,
            Event::Reconcile => _ = self.reconcile_vm(vm_index),
            Event::AdvancePod(pod_index) => {
                let pod =
                    select_item_modulo(self.vms[vm_index].fake_cluster.stored_objects.list_pods(), pod_index).cloned();
                self.run_step(vm_index, |fake_cluster| pod.is_some_and(|pod| fake_cluster.advance_pod(&pod)))?;
            }
            Event::AdvanceRunner(container_index) => {
                let container = select_item_modulo(self.vms[vm_index].fake_cluster.list_containers(), container_index);
                let pod_uid = container.map(|container| container.pod.uid.clone());
                self.run_step(vm_index, |fake_cluster| {
                    pod_uid.is_some_and(|pod_uid| fake_cluster.advance_runner(&pod_uid))
                })?;
            }

            Event::SetStrategy(strategy) if self.vms[vm_index].fake_cluster.stored_objects.vm.is_none() => {
                self.recreate_vm(vm_index, strategy);
            }
            Event::ArmWriteFault(selector, fault) => self.vms[vm_index].armed_fault = Some((selector, fault)),
            Event::DeliverDelayedWrite(write_index) => self.deliver_delayed_write(vm_index, write_index),
            Event::StallWatch(kind) => {
                self.sync_caches();
                self.stalled_kinds.insert(kind);
            }
            Event::ResumeWatches => self.stalled_kinds.clear(),
            Event::FailOver { stalled_kind, lag_step_count } => self.simulate_failover(stalled_kind, lag_step_count),
            Event::FenceNode(node_name) => {
                self.vms.iter_mut().for_each(|simulated_vm| simulated_vm.fake_cluster.fence_node(node_name))
            }
            _ => self.edit_fake_cluster(vm_index, |fake_cluster| apply_fake_cluster_event(fake_cluster, event)),
        }
        self.record_history();
        self.vms.iter_mut().for_each(invariants::record_timed_out_pods);
        self.coverage.record_status(&self.vms[vm_index].fake_cluster);
        if let Some(point) = initial_point {
            self.coverage.record_hibernation_fault(point, event, &self.vms[vm_index].fake_cluster);
        }
        invariants::check_safety(&self.vms)
    }

    fn run_hibernation_until(&mut self, vm_index: usize, expected_point: HibernationPoint) -> Result<(), Violation> {
        for _ in 0..MAX_HIBERNATION_STEP_COUNT {
            let fake_cluster = &mut self.vms[vm_index].fake_cluster;
            fake_cluster.trigger_hibernators(match (find_hibernation_point(fake_cluster), expected_point) {
                (Some(point), _) if point == expected_point => break,
                (Some(HibernationPoint::Hibernated), HibernationPoint::WaitingForMemory) => {
                    HibernationTrigger::TrafficWithoutMemory
                }
                (Some(HibernationPoint::Hibernated), _) => HibernationTrigger::Traffic,
                _ => HibernationTrigger::IdleTimeout,
            });
            for pod_uid in fake_cluster.guests.clone().into_keys() {
                self.run_step(vm_index, |fake_cluster| fake_cluster.advance_runner(&pod_uid))?;
            }
        }
        Ok(())
    }

    fn run_rounds(
        &mut self,
        vm_index: usize,
        max_round_count: usize,
        should_stop: impl Fn(&FakeCluster) -> bool,
    ) -> Result<(), Violation> {
        for _ in 0..max_round_count {
            if should_stop(&self.vms[vm_index].fake_cluster) || !self.run_round(vm_index)? {
                break;
            }
            self.record_history();
            invariants::record_timed_out_pods(&mut self.vms[vm_index]);
        }
        Ok(())
    }

    /// Creates the deleted VM again with `strategy`. The model assumes that no pod watch lags by the entire lifetime of
    /// a VM.
    fn recreate_vm(&mut self, vm_index: usize, strategy: &'static str) {
        let simulated_vm = &mut self.vms[vm_index];
        let spec = VmSettings { strategy, ..simulated_vm.settings }.build_spec();
        let stored_objects = &simulated_vm.fake_cluster.stored_objects;
        for snapshot in simulated_vm.history.iter_mut().chain([&mut simulated_vm.cache.objects]) {
            snapshot.pods.clone_from(&stored_objects.pods);
            snapshot.helpers.clone_from(&stored_objects.helpers);
        }
        self.edit_fake_cluster(vm_index, |fake_cluster| fake_cluster.create_vm(spec));
    }

    fn deliver_delayed_write(&mut self, vm_index: usize, write_index: usize) {
        let simulated_vm = &mut self.vms[vm_index];
        simulated_vm.delayed_writes.retain(|write| simulated_vm.fake_cluster.now < write.deadline);
        let Some(write_index) = write_index.checked_rem(simulated_vm.delayed_writes.len()) else { return };
        let DelayedWrite { step, mut vm, .. } = simulated_vm.delayed_writes.remove(write_index);
        // Known limitation: the planner does not wait for a delayed create request of an attachment pod that it no
        // longer needs. Such a pod can open its PVC without a lock until the next reconcile deletes it. No guest
        // connects to it.
        if let Step::CreateHelperPod(helper) = &step {
            let mut volumes = simulated_vm
                .fake_cluster
                .stored_objects
                .get_status()
                .into_iter()
                .flat_map(|status| &status.volume_status);
            if !volumes.any(|volume| volume.attach_pod_name.as_deref() == Some(helper.name())) {
                return;
            }
        }
        let is_accepted = self.edit_fake_cluster(vm_index, |fake_cluster| {
            // The controller never receives the response.
            let worker_state = fake_cluster.worker_state.clone();
            let is_accepted = fake_cluster.apply_step(step, &mut vm);
            fake_cluster.worker_state = worker_state;
            is_accepted
        });
        self.coverage.record_point_if(CoveragePoint::DelayedWriteAccepted, is_accepted);
    }

    fn simulate_failover(&mut self, stalled_kind: Option<Kind>, lag_step_count: usize) {
        self.stalled_kinds = stalled_kind.into_iter().collect();
        for simulated_vm in &mut self.vms {
            simulated_vm.fake_cluster.restart_controller();
            simulated_vm.read_only_pvcs.clear();
            if let Some(kind) = stalled_kind {
                simulated_vm.cache.replace_objects(
                    kind,
                    &simulated_vm.history[simulated_vm.history.len().saturating_sub(lag_step_count + 1)],
                );
            }
        }
    }
}

/// Applies an event that involves neither the controller nor more than one VM's containers.
fn apply_fake_cluster_event(fake_cluster: &mut FakeCluster, event: &Event) {
    let select_pod =
        |fake_cluster: &FakeCluster, index| select_item_modulo(fake_cluster.stored_objects.list_pods(), index).cloned();
    match *event {
        Event::Wait { duration_seconds } => fake_cluster.now += Duration::from_secs(duration_seconds),
        Event::SetStrategy(strategy) => fake_cluster.patch_spec(json!({ "runStrategy": strategy })),
        Event::SetPaused(is_paused) => fake_cluster.patch_spec(json!({ "paused": is_paused })),
        Event::AddDisk(disk) => edit_disks(fake_cluster, |disks| {
            disks.retain(|other_disk| other_disk["name"] != disk.pvc_name);
            disks.push(disk.build_spec());
        }),
        Event::RemoveDisk(disk_index) => edit_disks(fake_cluster, |disks| {
            if let Some(disk_index) = disk_index.checked_rem(disks.len()) {
                disks.remove(disk_index);
            }
        }),
        Event::CreateOperation { action, force } => {
            _ = fake_cluster.create_operation(json!({ "action": action, "force": force }))
        }
        Event::Migrate { post_copy } => _ = fake_cluster.create_migration(json!({ "allowPostCopy": post_copy })),
        Event::CancelMigration => fake_cluster.stored_objects.migrations.retain(|migration| migration.is_finished()),
        Event::DeleteVm => fake_cluster.delete_vm(),
        Event::OrphanVm => fake_cluster.orphan_vm(),

        Event::PartitionNode(node_name) if fake_cluster.stored_objects.nodes[node_name] == NodeState::Ready => {
            fake_cluster.partition_node(node_name)
        }
        Event::RecoverNode(node_name) => {
            _ = fake_cluster.stored_objects.nodes.insert(node_name.into(), NodeState::Ready)
        }
        Event::RestartKubelets => {
            for pod in fake_cluster.stored_objects.pods.clone() {
                if matches!(pod.runner_state, RunnerState::Running { .. }) && fake_cluster.is_node_ready(&pod) {
                    fake_cluster.edit_pod(&pod.name, |pod| pod.has_started = true);
                }
            }
        }
        Event::DeletePod { pod_index, grace_seconds } if let Some(pod) = select_pod(fake_cluster, pod_index) => {
            fake_cluster.delete_pod(&pod.name, grace_seconds);
        }
        Event::MarkPodFailed(pod_index) if let Some(pod) = select_pod(fake_cluster, pod_index) => {
            if matches!(pod.runner_state, RunnerState::Running { .. }) && !fake_cluster.is_node_ready(&pod) {
                fake_cluster.edit_pod(&pod.name, |pod| pod.terminal_cause = Some(Cause::default()));
            }
        }
        Event::TerminateContainer { container_index, has_exit_message } => {
            terminate_container(fake_cluster, container_index, has_exit_message)
        }
        Event::TriggerHibernators(trigger) => fake_cluster.trigger_hibernators(trigger),
        Event::InterruptTransfer => fake_cluster.interrupt_transfers(),
        _ => {}
    }
}

/// Terminates the container at `container_index`. It writes a termination message only if `has_exit_message` is true.
fn terminate_container(fake_cluster: &mut FakeCluster, container_index: usize, has_exit_message: bool) {
    let Some(container) = select_item_modulo(fake_cluster.list_containers(), container_index) else { return };
    let (exit_code, message) = match container.role {
        Role::Guest if has_exit_message => (0, "PoweredOff: the guest powered off"),
        Role::Incoming(_) if has_exit_message => (1, "NeverArrived: the target failed"),
        Role::Suspended | Role::Helper if has_exit_message => (1, "QemuDied: QEMU crashed"),
        _ => (137, ""),
    };
    let pod_uid = container.pod.uid.clone();
    fake_cluster.terminate_container(&pod_uid, exit_code, message);
}

fn edit_disks(fake_cluster: &mut FakeCluster, apply_edit: impl FnOnce(&mut Vec<Value>)) {
    let mut disks =
        fake_cluster.stored_objects.vm.iter().flat_map(|vm| &vm.spec.disks).map(|disk| json!(disk)).collect();
    apply_edit(&mut disks);
    fake_cluster.patch_spec(json!({ "disks": disks }));
}

fn has_reached_point(fake_cluster: &FakeCluster, point: MigrationPoint) -> bool {
    let has_stage = |stage| fake_cluster.list_containers().any(|container| container.get_stage() == Some(&stage));
    match point {
        MigrationPoint::TargetCreated => fake_cluster.stored_objects.pods.len() > 1,
        MigrationPoint::Transferring => has_stage(Stage::Transferring),
        MigrationPoint::Switching => has_stage(Stage::Switching),
        MigrationPoint::TargetExecuting => has_stage(Stage::Switching) && !fake_cluster.guests.is_empty(),
    }
}

/// Returns the item at `index`, modulo the number of items.
fn select_item_modulo<T>(items: impl Iterator<Item = T>, index: usize) -> Option<T> {
    let mut items: Vec<_> = items.collect();
    index.checked_rem(items.len()).map(|index| items.swap_remove(index))
}

impl VmSettings {
    pub fn build_spec(&self) -> Value {
        json!({
            "runStrategy": self.strategy,
            "extraNetwork": self.has_overlay_address.then(|| json!({ "enable": true })),
            "hibernation": self.can_hibernate.then(|| json!({})),
            "disks": Vec::from_iter(self.disk.map(Disk::build_spec)),
        })
    }
}

impl Disk {
    fn build_spec(self) -> Value {
        json!({
            "name": self.pvc_name,
            "readOnly": self.read_only,
            "bus": if self.is_hotpluggable { "scsi" } else { "virtio" },
            "persistentVolumeClaim": { "claimName": self.pvc_name },
        })
    }
}
