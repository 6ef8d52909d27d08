//! The PVC-backed disks of the current run. A hotplugged disk is served by an attachment pod on the guest's node, which
//! is retained until the guest has released the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use bellows_protocol::devices::{PluggedDevice, Volume};
use bellows_protocol::pod::{self, CacheMode, DiskTransport, ServeDisk};
use bellows_shared::config::DiskCache;
use bellows_shared::names::format_runner_secret_name;
use bellows_shared::run_config::{RunConfig, VolumeContent};
use bellows_shared::vm::{DevicePhase, Disk, VirtualMachineSpec, VolumeStatus};

use super::availability::get_usable_pvc;
use super::locks::{PvcLocks, VolumeSource};
use crate::model::devices::to_status_phase;
use crate::model::{Observed, Pvc, RunnerPod, fencing};
use crate::pods::helper::HelperPod;
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::helper_pods::{HelperState, ensure_helper_pod};

#[derive(Default)]
pub struct Attachments {
    /// The address of each running attachment pod, by volume name.
    pub addresses: BTreeMap<String, SocketAddr>,
    /// The attachment pods to retain.
    pub pod_names: BTreeSet<String>,
}

/// Returns the hotpluggable disks in `spec`.
pub fn list_desired_volumes(spec: &VirtualMachineSpec) -> Vec<Volume> {
    spec.disks.iter().filter_map(to_hotpluggable_volume).collect()
}

fn to_hotpluggable_volume(disk: &Disk) -> Option<Volume> {
    Some(Volume {
        pvc_name: disk.get_pvc_use().filter(|_| disk.is_hotpluggable())?.pvc_name.into(),
        name: disk.name.clone(),
        serial: disk.get_serial(),
        read_only: disk.read_only,
        mount_path: disk.mount_path.clone(),
    })
}

/// Sets `status.volumeStatus` to the fixed disks, `plugged_volumes`, and the pending entries of `desired_volumes`.
pub fn rebuild_volume_status(
    builder: &mut PlanBuilder,
    pod: &RunnerPod,
    run_config: &RunConfig,
    plugged_volumes: &[PluggedDevice<Volume>],
    desired_volumes: &[Volume],
) {
    let is_fixed = |disk_name: &String| !pod.devices.volumes.iter().any(|volume| volume.name == *disk_name);
    let fixed_entries =
        run_config.pvcs.iter().filter(|(disk_name, _)| is_fixed(disk_name)).map(|(disk_name, mount)| VolumeStatus {
            name: disk_name.clone(),
            claim_name: mount.name.clone(),
            read_only: mount.read_only,
            phase: DevicePhase::Ready,
            ..VolumeStatus::default()
        });
    let build_entry = |volume: &Volume, phase, message, needs_attachment_pod: bool| VolumeStatus {
        name: volume.name.clone(),
        claim_name: volume.pvc_name.clone(),
        read_only: volume.read_only,
        phase,
        message,
        attach_pod_name: needs_attachment_pod.then(|| format!("{}-{}", pod.name, volume.name)),
    };
    let plugged_entries = plugged_volumes.iter().map(|volume| {
        build_entry(&volume.device, to_status_phase(volume.phase), volume.error.clone(), !volume.is_provided_by_pod)
    });
    let mut entries: Vec<_> = fixed_entries.chain(plugged_entries).collect();

    for pvc_use in builder.vm.spec.list_pvc_uses() {
        let Some(volume) = desired_volumes.iter().find(|volume| volume.name == pvc_use.disk_name) else { continue };
        if entries.iter().all(|entry| entry.name != volume.name) {
            let is_pvc_attached = entries.iter().any(|entry| entry.claim_name == volume.pvc_name);
            let error = get_usable_pvc(builder, pvc_use).err().map(|cause| cause.message);
            let describe_conflict =
                || format!("PVC {} is still attached to the guest as another disk", volume.pvc_name);
            let error = error.or(is_pvc_attached.then(describe_conflict));
            entries.push(build_entry(volume, DevicePhase::Pending, error.clone(), error.is_none()));
        }
    }
    builder.status.volume_status = entries;
}

/// Ensures an attachment pod for each entry of `status.volumeStatus` that names one. This must not require a report
/// from the runner: without such a pod, the volume may be detached from the node.
pub fn reconcile_attachments(
    builder: &mut PlanBuilder,
    locks: &mut PvcLocks,
    pod: &RunnerPod,
    run_config: &RunConfig,
    volume_source: VolumeSource,
) -> Attachments {
    let observed = builder.observed;
    let mut attachments = Attachments::default();
    for (index, volume) in builder.status.volume_status.clone().into_iter().enumerate() {
        let (Some(pod_name), Some(node_name)) = (&volume.attach_pod_name, &pod.node_name) else { continue };
        // A pod with this name and another PVC or access mode, or with this PVC and another name, must be removed
        // first.
        let is_conflicting = |helper: &RunnerPod| match helper.pvcs.get(&volume.claim_name) {
            Some(read_only) => helper.name != *pod_name || *read_only != volume.read_only,
            None => helper.name == *pod_name,
        };
        if volume.phase == DevicePhase::Pending && observed.helpers.iter().any(|helper| is_conflicting(helper)) {
            continue;
        }
        let helper_state = ensure_helper_pod(builder, pod_name, |builder| {
            let pvc = observed.get_pvc(&volume.claim_name)?;
            locks.lock_pvc_for_new_pod(builder, pvc, volume.read_only, volume_source)?;
            let helper = build_attachment_pod(&builder.vm.spec, pod_name, run_config, &volume, pvc);
            Ok(helper.with_node(node_name).with_runner_access(pod.runner_image_id.as_deref()))
        });
        if helper_state.is_retained() {
            attachments.pod_names.insert(pod_name.clone());
        }
        if let HelperState::Active(helper) = helper_state {
            attachments.addresses.extend(helper.get_running_ip().map(|ip| (volume.name, (ip, pod::DISK_PORT).into())));
        } else {
            builder.status.volume_status[index].message =
                helper_state.into_blocking_reason().map(|cause| cause.message);
        }
    }
    attachments
}

/// Returns the attachment pods that must be read from the API server: the status references them and the cache lacks
/// them.
pub fn list_uncached_attachments(observed: &Observed) -> Vec<String> {
    let volumes = observed.vm.iter().flat_map(|vm| &vm.status).flat_map(|status| &status.volume_status);
    let pod_names = volumes.filter_map(|volume| volume.attach_pod_name.as_ref());
    pod_names.filter(|pod_name| observed.find_helper_pod(pod_name).is_none()).cloned().collect()
}

/// Returns the attachment pods to retain if [`reconcile_attachments`] did not run. The guest may still be using them.
pub fn list_live_attachment_pods(builder: &PlanBuilder) -> BTreeSet<String> {
    let observed = builder.observed;
    let pod_names = builder.status.volume_status.iter().filter_map(|volume| volume.attach_pod_name.as_ref());
    let pods = pod_names.filter_map(|pod_name| observed.find_helper_pod(pod_name));
    pods.filter(|pod| !fencing::has_stop_proof(observed, pod)).map(|pod| pod.name.clone()).collect()
}

fn build_attachment_pod(
    spec: &VirtualMachineSpec,
    pod_name: &str,
    run_config: &RunConfig,
    volume: &VolumeStatus,
    pvc: &Pvc,
) -> HelperPod {
    let read_only = volume.read_only;
    let mount = pvc.as_disk(read_only);
    let is_mounted = spec.disks.iter().any(|disk| disk.name == volume.name && disk.mount_path.is_some());
    let is_formatted = mount.content == VolumeContent::FormattedDisk;
    let job_spec = ServeDisk {
        uid: run_config.uid.clone(),
        pvc_name: mount.name.clone(),
        is_block_device: mount.is_block_device,
        capacity_bytes: mount.capacity_bytes,
        read_only,
        format_if_blank: is_mounted
            && !read_only
            && !is_formatted
            && matches!(volume.phase, DevicePhase::Pending | DevicePhase::Attaching),
        is_new: mount.content == VolumeContent::New,
        has_disk: mount.content >= VolumeContent::Disk,
        expects_file_system: is_mounted && is_formatted,
        cache: match run_config.hardware.disk_cache {
            DiskCache::None => CacheMode::None,
            DiskCache::WriteThrough => CacheMode::WriteThrough,
            DiskCache::WriteBack => CacheMode::WriteBack,
        },
        transport: DiskTransport::Descriptor,
    };
    let mut helper = HelperPod::for_vm(run_config, pod_name, &[pod::RUNNER_BINARY, "serve-disk"]);
    // If both pods are deleted at once, the attachment pod must outlive the guest's shutdown.
    helper.spec.termination_grace_period_seconds = Some(run_config.spec.termination_grace_period_seconds + 2);
    helper
        .with_job_spec(&job_spec)
        .with_pvc(pod::JOB_DISK_NAME, &mount)
        .with_credentials(format_runner_secret_name(&run_config.name))
}
