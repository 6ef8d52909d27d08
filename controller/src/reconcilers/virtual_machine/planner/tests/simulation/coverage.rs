//! The coverage points that a schedule has reached. The invariants are untested at a point that no schedule reaches.

use std::collections::BTreeSet;

use bellows_protocol::devices::Phase;
use bellows_protocol::hibernation::Phase as HibernationPhase;
use bellows_protocol::migration::Stage;
use bellows_shared::vm::{DevicePhase, MigrationStage, condition};

use super::cluster::SimulatedVm;
use super::invariants::list_pvc_users;
use super::schedule::{Event, HibernationPoint};
use crate::reconcilers::virtual_machine::planner::tests::fake_cluster::{FakeCluster, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoveragePoint {
    MigrationSucceeded,
    PostCopySucceeded,
    MigrationCancelled,
    MigrationSourceLost,
    MigrationTargetFailed,
    TargetLostAfterSwitchover,
    SwitchoverWithHelperPod,
    StartBlockedByLock,
    HotplugBlockedByLock,
    PvcSharedByReaders,
    SharedPvcLockReplaced,
    PvcUpdateConflicted,
    VolumeAttached,
    VolumeDetaching,
    GuestReplacedAfterTimeout,
    DelayedWriteAccepted,
    OperationApplied,
    RunnerKilled(HibernationPoint),
    ControllerKilled(HibernationPoint),
    NodePartitioned(HibernationPoint),
}

/// The minimum number of schedules in 10,000 that reach each coverage point.
pub const MIN_SCHEDULE_COUNTS: [(CoveragePoint, u32); 29] = {
    use CoveragePoint::*;
    use HibernationPoint::*;
    [
        (MigrationSucceeded, 1000),
        (PostCopySucceeded, 100),
        (MigrationCancelled, 80),
        (MigrationSourceLost, 100),
        (MigrationTargetFailed, 100),
        (TargetLostAfterSwitchover, 30),
        (SwitchoverWithHelperPod, 70),
        (StartBlockedByLock, 500),
        (HotplugBlockedByLock, 300),
        (PvcSharedByReaders, 200),
        (SharedPvcLockReplaced, 100),
        (PvcUpdateConflicted, 30),
        (VolumeAttached, 1000),
        (VolumeDetaching, 500),
        (GuestReplacedAfterTimeout, 20),
        (DelayedWriteAccepted, 30),
        (OperationApplied, 1000),
        (RunnerKilled(Saving), 10),
        (RunnerKilled(Hibernated), 10),
        (RunnerKilled(WaitingForMemory), 10),
        (RunnerKilled(Waking), 10),
        (ControllerKilled(Saving), 10),
        (ControllerKilled(Hibernated), 10),
        (ControllerKilled(WaitingForMemory), 10),
        (ControllerKilled(Waking), 10),
        (NodePartitioned(Saving), 10),
        (NodePartitioned(Hibernated), 10),
        (NodePartitioned(WaitingForMemory), 10),
        (NodePartitioned(Waking), 10),
    ]
};

#[derive(Debug, Default)]
pub struct Coverage {
    pub reached_points: BTreeSet<CoveragePoint>,
}

/// Returns the point of the first guest that is not awake.
pub fn find_hibernation_point(fake_cluster: &FakeCluster) -> Option<HibernationPoint> {
    fake_cluster.list_containers().find_map(|container| match container.get_hibernation_phase() {
        HibernationPhase::Awake => None,
        HibernationPhase::Saving => Some(HibernationPoint::Saving),
        HibernationPhase::Hibernated => Some(HibernationPoint::Hibernated),
        HibernationPhase::WaitingForMemory => Some(HibernationPoint::WaitingForMemory),
        HibernationPhase::Waking => Some(HibernationPoint::Waking),
    })
}

impl Coverage {
    pub fn record_point_if(&mut self, coverage_point: CoveragePoint, is_reached: bool) {
        if is_reached {
            self.reached_points.insert(coverage_point);
        }
    }

    /// Records `event` if it was a fault for a guest at `point`. `fake_cluster` is in the state after the event.
    pub fn record_hibernation_fault(&mut self, point: HibernationPoint, event: &Event, fake_cluster: &FakeCluster) {
        self.reached_points.extend(match *event {
            Event::TerminateContainer { .. } if find_hibernation_point(fake_cluster).is_none() => {
                Some(CoveragePoint::RunnerKilled(point))
            }
            Event::FailOver { .. } => Some(CoveragePoint::ControllerKilled(point)),
            Event::PartitionNode(node_name) if fake_cluster.guests.values().any(|node| node == node_name) => {
                Some(CoveragePoint::NodePartitioned(point))
            }
            _ => None,
        });
    }

    pub fn record_status(&mut self, fake_cluster: &FakeCluster) {
        let Some(status) = fake_cluster.stored_objects.get_status() else { return };
        self.record_point_if(CoveragePoint::OperationApplied, !fake_cluster.applied_operation_uids.is_empty());
        self.record_point_if(
            CoveragePoint::StartBlockedByLock,
            fake_cluster.get_condition_reason(condition::FAILURE) == Some("ClaimInUse"),
        );
        let mut pending_volumes = status.volume_status.iter().filter(|volume| volume.phase == DevicePhase::Pending);
        let is_blocked =
            pending_volumes.any(|volume| volume.message.as_ref().is_some_and(|message| message.contains("in use")));
        self.record_point_if(CoveragePoint::HotplugBlockedByLock, is_blocked);

        let Some(migration_record) = &status.migration else { return };
        self.reached_points.extend(match (migration_record.stage, migration_record.reason.as_deref()) {
            (MigrationStage::Succeeded, _) if migration_record.post_copy => Some(CoveragePoint::PostCopySucceeded),
            (MigrationStage::Succeeded, _) => Some(CoveragePoint::MigrationSucceeded),
            (MigrationStage::Failed, Some("Cancelled")) => Some(CoveragePoint::MigrationCancelled),
            (MigrationStage::Failed, Some("SourceLost")) => Some(CoveragePoint::MigrationSourceLost),
            (MigrationStage::Failed, Some("TargetFailed")) => Some(CoveragePoint::MigrationTargetFailed),
            (MigrationStage::Failed, Some("TargetLost"))
                if status.pod_name.as_ref() == Some(&migration_record.target_pod_name) =>
            {
                Some(CoveragePoint::TargetLostAfterSwitchover)
            }
            _ => None,
        });
    }

    pub fn record_containers(&mut self, vms: &[SimulatedVm]) {
        for fake_cluster in vms.iter().map(|simulated_vm| &simulated_vm.fake_cluster) {
            // The invariant permits a second guest only after `lostNodeTimeoutSeconds`.
            self.record_point_if(CoveragePoint::GuestReplacedAfterTimeout, fake_cluster.guests.len() > 1);
            for container in fake_cluster.list_containers() {
                let is_switching = container.get_stage() == Some(&Stage::Switching);
                for volume in &container.volumes {
                    self.record_point_if(
                        CoveragePoint::VolumeAttached,
                        !volume.is_provided_by_pod && volume.phase == Phase::Ready,
                    );
                    self.record_point_if(CoveragePoint::VolumeDetaching, volume.phase == Phase::Detaching);
                    self.record_point_if(
                        CoveragePoint::SwitchoverWithHelperPod,
                        !volume.is_provided_by_pod && is_switching,
                    );
                }
            }
        }
        let mut readers = list_pvc_users(vms);
        readers.retain(|user| user.read_only && user.container.role == Role::Guest);
        let is_shared = readers.iter().any(|reader| {
            readers.iter().any(|other_reader| {
                reader.pvc_name == other_reader.pvc_name
                    && reader.fake_cluster.vm_name != other_reader.fake_cluster.vm_name
            })
        });
        self.record_point_if(CoveragePoint::PvcSharedByReaders, is_shared);
    }
}
