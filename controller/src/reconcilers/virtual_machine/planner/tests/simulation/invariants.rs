//! The invariants of every schedule. Safety is checked against the running containers, never against the planner's
//! records.

use std::time::Duration;

use bellows_protocol::devices::Phase;
use bellows_protocol::hibernation::Phase as HibernationPhase;
use bellows_shared::vm::{PrintableStatus, RunStrategy, VirtualMachine};

use super::cluster::SimulatedVm;
use crate::model::{NodeState, RunnerPod};
use crate::reconcilers::virtual_machine::planner::tests::fake_cluster::{Container, FakeCluster, Role};

#[derive(Debug, PartialEq)]
pub enum Violation {
    TwoGuests(String),
    SharedWritablePvc(String),
    OperationOrder(String),
    NotConverged(String),
}

pub fn check_safety(vms: &[SimulatedVm]) -> Result<(), Violation> {
    vms.iter().try_for_each(check_single_guest)?;
    check_single_writer(vms)
}

/// Records the pods that are exempt from the single-guest invariant: those without a PVC or an overlay address, on a
/// node that has been lost for `lostNodeTimeoutSeconds`.
pub fn record_timed_out_pods(simulated_vm: &mut SimulatedVm) {
    let fake_cluster = &simulated_vm.fake_cluster;
    let Some(timeout_seconds) = fake_cluster.config.lost_node_timeout_seconds else { return };
    let timeout = Duration::from_secs(timeout_seconds.unsigned_abs().into());
    let has_timed_out = |pod: &RunnerPod| {
        let node_state = pod.node_name.as_ref().map(|node| fake_cluster.stored_objects.nodes[node]);
        matches!(node_state, Some(NodeState::Lost { lost_at }) if lost_at + timeout <= fake_cluster.now)
    };
    let is_isolated = |pod: &RunnerPod| {
        let mut volumes = fake_cluster.get_container(&pod.uid).into_iter().flat_map(|container| &container.volumes);
        pod.pvcs.is_empty()
            && pod.find_overlay_network().is_none()
            && volumes.all(|volume| volume.phase != Phase::Ready)
    };
    let pods = fake_cluster.stored_objects.pods.iter().filter(|pod| has_timed_out(pod) && is_isolated(pod));
    simulated_vm.timed_out_pod_uids.extend(pods.map(|pod| pod.uid.clone()));
}

fn check_single_guest(simulated_vm: &SimulatedVm) -> Result<(), Violation> {
    let FakeCluster { guests, vm_name, .. } = &simulated_vm.fake_cluster;
    if guests.keys().filter(|uid| !simulated_vm.timed_out_pod_uids.contains(*uid)).count() > 1 {
        return Err(Violation::TwoGuests(format!("VM {vm_name} has running guests in pods {guests:?}")));
    }
    Ok(())
}

/// A container that has a PVC open.
pub struct PvcUser<'a> {
    pub fake_cluster: &'a FakeCluster,
    pub container: &'a Container,
    pub pvc_name: &'a str,
    pub read_only: bool,
}

impl PvcUser<'_> {
    /// Returns true for a migration source or target that is not running the guest, or its helper pod. These do no I/O.
    fn is_inactive(&self) -> bool {
        let pod_name = &self.container.pod.name;
        match self.container.role {
            Role::Guest => false,
            Role::Incoming(_) | Role::Suspended => true,
            Role::Helper => {
                self.fake_cluster.migrated_pod_names.iter().any(|source_pod_name| pod_name.starts_with(source_pod_name))
            }
        }
    }
}

pub fn list_pvc_users(vms: &[SimulatedVm]) -> Vec<PvcUser<'_>> {
    let mut pvc_users = Vec::new();
    for fake_cluster in vms.iter().map(|simulated_vm| &simulated_vm.fake_cluster) {
        for container in fake_cluster.list_containers() {
            let open_pvcs = container.list_open_pvcs();
            pvc_users.extend(open_pvcs.map(|(pvc_name, read_only)| PvcUser {
                fake_cluster,
                container,
                pvc_name,
                read_only,
            }));
        }
    }
    pvc_users
}

fn check_single_writer(vms: &[SimulatedVm]) -> Result<(), Violation> {
    let pvc_users = list_pvc_users(vms);
    for writer in pvc_users.iter().filter(|user| !user.read_only) {
        let writer_pod = &writer.container.pod;
        let is_conflict = |other_user: &&PvcUser| {
            let is_migration = other_user.fake_cluster.vm_name == writer.fake_cluster.vm_name
                && (other_user.is_inactive() || writer.is_inactive());
            other_user.pvc_name == writer.pvc_name && other_user.container.pod.uid != writer_pod.uid && !is_migration
        };
        if let Some(other_user) = pvc_users.iter().find(is_conflict) {
            let (pvc_name, writer_pod_name, other_pod_name) =
                (writer.pvc_name, &writer_pod.name, &other_user.container.pod.name);
            let message = format!(
                "pod {writer_pod_name} has PVC {pvc_name} open for writing while pod {other_pod_name} has it open"
            );
            return Err(Violation::SharedWritablePvc(message));
        }
    }
    Ok(())
}

/// Checks that operations took effect once each, in creation order. UIDs increase in that order.
pub fn check_operation_order(fake_cluster: &FakeCluster) -> Result<(), Violation> {
    let operation_uids: Vec<u64> = fake_cluster.applied_operation_uids.iter().map(|uid| uid.parse().unwrap()).collect();
    if !operation_uids.is_sorted_by(|earlier_uid, later_uid| earlier_uid < later_uid) {
        let message =
            format!("the operations of {} took effect in the UID order {operation_uids:?}", fake_cluster.vm_name);
        return Err(Violation::OperationOrder(message));
    }
    Ok(())
}

/// Checks that, after the faults have stopped, each VM matches its spec, unless another VM uses a PVC that it needs.
pub fn check_convergence(vms: &[SimulatedVm]) -> Result<(), Violation> {
    let pvc_users = list_pvc_users(vms);
    for fake_cluster in vms.iter().map(|simulated_vm| &simulated_vm.fake_cluster) {
        if let Some(error_message) = find_convergence_error(fake_cluster, &pvc_users) {
            let message = format!(
                "{}: {error_message}; its status is {:?}",
                fake_cluster.vm_name,
                fake_cluster.stored_objects.get_status()
            );
            return Err(Violation::NotConverged(message));
        }
    }
    Ok(())
}

fn find_convergence_error(fake_cluster: &FakeCluster, pvc_users: &[PvcUser]) -> Option<&'static str> {
    let stored_objects = &fake_cluster.stored_objects;
    let is_blocked = stored_objects.vm.iter().flat_map(|vm| vm.spec.list_pvc_uses()).any(|pvc_use| {
        let mut other_users = pvc_users
            .iter()
            .filter(|user| user.fake_cluster.vm_name != fake_cluster.vm_name && user.pvc_name == pvc_use.pvc_name);
        other_users.any(|other_user| !(other_user.read_only && pvc_use.read_only))
    });
    let is_used = |pvc_name: &str| {
        pvc_users.iter().any(|user| user.fake_cluster.vm_name == fake_cluster.vm_name && user.pvc_name == pvc_name)
    };
    let write_locked_pvcs =
        stored_objects.pvcs.iter().filter(|pvc| pvc.list_vm_holders_named(&fake_cluster.vm_name).count() > 0);
    let read_locked_pvc_names = stored_objects.get_status().into_iter().flat_map(|status| &status.read_only_claims);
    let mut locked_pvc_names = write_locked_pvcs.map(|pvc| &pvc.name).chain(read_locked_pvc_names);
    let list_guests = || fake_cluster.list_containers().filter(|container| container.role == Role::Guest);
    let attachment_count =
        list_guests().flat_map(|guest| &guest.volumes).filter(|volume| !volume.is_provided_by_pod).count();
    let error_conditions = [
        (stored_objects.pods.len() != fake_cluster.guests.len(), "a runner pod has no guest"),
        (stored_objects.helpers.len() != attachment_count, "the helper pods do not match the hotplugged volumes"),
        (fake_cluster.list_containers().count() != stored_objects.list_pods().count(), "a container has no pod"),
        (stored_objects.vm.iter().any(|vm| vm.metadata.deletion_timestamp.is_some()), "the deletion has not finished"),
        (locked_pvc_names.any(|pvc_name| !is_used(pvc_name)), "the VM holds a lock on a PVC that it does not use"),
        (
            !is_blocked && stored_objects.operations.iter().any(|request| !request.is_finished()),
            "an operation has not finished",
        ),
        (
            !is_blocked && stored_objects.migrations.iter().any(|request| !request.is_finished()),
            "a migration has not finished",
        ),
    ];
    let error_message =
        error_conditions.into_iter().find_map(|(is_present, error_message)| is_present.then_some(error_message));
    error_message.or_else(|| find_spec_mismatch(fake_cluster, stored_objects.vm.as_deref().filter(|_| !is_blocked)?))
}

fn find_spec_mismatch(fake_cluster: &FakeCluster, vm: &VirtualMachine) -> Option<&'static str> {
    let guest = fake_cluster.list_containers().find(|container| container.role == Role::Guest);
    let printable_status = vm.status.as_ref().and_then(|status| status.printable_status);
    match (printable_status, guest, vm.spec.get_run_strategy()) {
        (_, None, RunStrategy::Always) => Some("no guest is running, but runStrategy is Always"),
        (_, Some(_), RunStrategy::Halted) => Some("a guest is running, but runStrategy is Halted"),
        (Some(PrintableStatus::Stopped), None, _) => None,
        (Some(PrintableStatus::Hibernated), Some(guest), _)
            if guest.get_hibernation_phase() == HibernationPhase::Hibernated =>
        {
            None
        }
        (Some(PrintableStatus::Running | PrintableStatus::Paused), Some(guest), _)
            if guest.get_hibernation_phase() == HibernationPhase::Awake =>
        {
            let is_plugged = |disk_name: &str, read_only: bool| {
                let mut ready_volumes = guest.volumes.iter().filter(|volume| volume.phase == Phase::Ready);
                ready_volumes.any(|volume| volume.device.name == disk_name && volume.device.read_only == read_only)
            };
            let disks: Vec<_> = vm.spec.disks.iter().filter(|disk| disk.is_hotpluggable()).collect();
            let has_disks =
                disks.len() == guest.volumes.len() && disks.iter().all(|disk| is_plugged(&disk.name, disk.read_only));
            let needs_restart =
                fake_cluster.get_status().is_condition_true(bellows_shared::vm::condition::RESTART_REQUIRED);
            (!has_disks && !needs_restart).then_some("the guest's volumes differ from spec.disks")
        }
        _ => Some("status.printableStatus does not match the guest's state"),
    }
}
