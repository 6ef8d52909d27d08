//! `add-volume`, `remove-volume` and `memory-dump`: the commands that take a PVC.

use anyhow::{Context, Result, ensure};
use bellows_shared::names::FORCE_DETACH_ANNOTATION;
use bellows_shared::operation::Action;
use bellows_shared::vm::{DataVolumeReference, DevicePhase, Disk, PvcReference, VolumeStatus, condition};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::json;

use crate::change::{Change, Options};
use crate::cluster::Cluster;
use crate::wait::WaitState;
use crate::{output, selection};

#[derive(clap::Args)]
struct VmTarget {
    /// The VM
    #[arg(value_name = "VM", value_parser = selection::parse_vm_name)]
    vm_name: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct AddVolume {
    #[command(flatten)]
    target: VmTarget,
    /// The PersistentVolumeClaim
    #[arg(long = "claim", value_name = "CLAIM", required_unless_present = "data_volume")]
    pvc_name: Option<String>,
    /// A DataVolume instead of a PVC, which is attached once it is populated
    #[arg(long, conflicts_with = "pvc_name")]
    data_volume: Option<String>,
    /// The disk's name, which is also its serial number; by default the PVC's name
    #[arg(long = "name", value_name = "NAME")]
    disk_name: Option<String>,
    /// The path at which the guest agent mounts the disk, after formatting it if it is blank
    #[arg(long, value_name = "PATH")]
    mount_path: Option<String>,
    /// Attaches the disk read-only
    #[arg(long)]
    read_only: bool,
}

#[derive(clap::Args)]
pub struct RemoveVolume {
    #[command(flatten)]
    target: VmTarget,
    /// The name of the disk or of its PVC
    #[arg(value_name = "DISK")]
    disk_name: String,
    /// Detaches the disk even if it is mounted, which loses unflushed writes
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct MemoryDump {
    #[command(flatten)]
    target: VmTarget,
    /// A PVC with volume mode Filesystem that is large enough for the guest's memory
    #[arg(long = "claim", value_name = "CLAIM")]
    pvc_name: String,
}

impl VmTarget {
    async fn apply_to_vm(&self, cluster: &Cluster, action: impl AsyncFn(&mut Change) -> Result<String>) -> Result<i32> {
        self.options.apply_to_each_vm(cluster, vec![cluster.get_api().get(&self.vm_name).await?], action).await
    }
}

impl AddVolume {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let disk = Disk {
            name: [&self.disk_name, &self.pvc_name, &self.data_volume]
                .into_iter()
                .find_map(Clone::clone)
                .unwrap_or_default(),
            mount_path: self.mount_path.clone(),
            read_only: self.read_only,
            persistent_volume_claim: self.pvc_name.clone().map(|claim_name| PvcReference { claim_name }),
            data_volume: self.data_volume.clone().map(|name| DataVolumeReference { name }),
            ..Disk::default()
        };
        // A misspelt PVC name would block the VM's next start. The check is skipped if the user may not get PVCs.
        if let Some(pvc_name) = &self.pvc_name {
            let lookup_result = cluster.get_api::<PersistentVolumeClaim>().get_metadata_opt(pvc_name).await;
            ensure!(
                !matches!(lookup_result, Ok(None)),
                "there is no PVC {pvc_name} in namespace {}",
                cluster.namespace
            );
        }
        let add_volume = async |change: &mut Change| {
            let disks = &change.vm.spec.disks;
            match disks.iter().find(|existing_disk| existing_disk.name == disk.name) {
                Some(existing_disk) => {
                    ensure!(
                        *existing_disk == disk,
                        "the VM already has a different disk named {}; pass --name",
                        disk.name
                    )
                }
                None if disks.is_empty() => {
                    change.apply_json_patch(json!({ "op": "add", "path": "/spec/disks", "value": [disk] })).await?
                }
                None => change.apply_json_patch(json!({ "op": "add", "path": "/spec/disks/-", "value": disk })).await?,
            }
            wait_for_volume(change, &disk.name, |volume| {
                volume.is_some_and(|volume| volume.phase == DevicePhase::Ready)
            })
            .await?;
            Ok(format!("has the disk {}", disk.name))
        };
        self.target.apply_to_vm(cluster, add_volume).await
    }
}

impl RemoveVolume {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let remove_volume = async |change: &mut Change| {
            let (disk_name, is_hotpluggable) = self.remove_disk_from_spec(change).await?;
            if self.force {
                change.set_force_annotation(FORCE_DETACH_ANNOTATION, &disk_name).await?;
            }
            if is_hotpluggable {
                wait_for_volume(change, &disk_name, |volume| volume.is_none()).await?;
            } else {
                change.print_note(format!(
                    "disk {disk_name} is not on the SCSI bus, so it stays attached until the VM restarts"
                ));
            }
            Ok(format!("no longer has the disk {disk_name}"))
        };
        self.target.apply_to_vm(cluster, remove_volume).await
    }

    /// Returns the disk's name, and whether it is hotpluggable. An earlier command may have removed it from the spec.
    async fn remove_disk_from_spec(&self, change: &mut Change<'_>) -> Result<(String, bool)> {
        let disks = &change.vm.spec.disks;
        let find_by_pvc = || {
            disks.iter().position(|disk| disk.get_pvc_use().is_some_and(|pvc_use| pvc_use.pvc_name == self.disk_name))
        };
        let Some(index) = disks.iter().position(|disk| disk.name == self.disk_name).or_else(find_by_pvc) else {
            let mut detaching_volumes =
                change.get_status().volume_status.into_iter().filter(|volume| volume.phase == DevicePhase::Detaching);
            let volume =
                detaching_volumes.find(|volume| volume.name == self.disk_name || volume.claim_name == self.disk_name);
            let volume = volume.with_context(|| format!("spec.disks has no disk or PVC named {}", self.disk_name))?;
            return Ok((volume.name, true));
        };
        let disk = disks[index].clone();
        ensure!(disk.get_pvc_use().is_some(), "the disk {} is not backed by a PVC; edit spec.disks instead", disk.name);
        change.apply_json_patch(json!({ "op": "remove", "path": format!("/spec/disks/{index}") })).await?;
        Ok((disk.name.clone(), disk.is_hotpluggable()))
    }
}

/// Waits until `predicate` accepts the status of `disk_name`, or the VM is not running or is hibernated.
async fn wait_for_volume(
    change: &mut Change<'_>,
    disk_name: &str,
    predicate: impl Fn(Option<&VolumeStatus>) -> bool,
) -> Result<()> {
    if change.get_status().is_condition_true(condition::HIBERNATED) {
        change.print_note("the VM is hibernated, and the change applies when it wakes");
        return Ok(());
    }
    change
        .wait_until(|_, status| {
            let volume = status.volume_status.iter().find(|volume| volume.name == disk_name);
            let build_waiting_state = || WaitState::Waiting(volume.map_or("Pending".into(), format_volume_progress));
            Ok(if status.pod_name.is_none() || predicate(volume) { WaitState::Done } else { build_waiting_state() })
        })
        .await
}

pub fn format_volume_progress(volume: &VolumeStatus) -> String {
    output::format_variant(volume.phase)
        + &volume.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default()
}

impl MemoryDump {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let dump_memory = async |change: &mut Change| {
            let finished_operation = change
                .run_operation("dump", json!({ "action": Action::MemoryDump, "claimName": self.pvc_name }))
                .await?;
            let file_prefix = finished_operation
                .and_then(|operation| operation.status?.file_name)
                .map(|file_name| format!("{file_name} in "));
            Ok(format!("dumped to {}PVC {}", file_prefix.unwrap_or_default(), self.pvc_name))
        };
        self.target.apply_to_vm(cluster, dump_memory).await
    }
}
