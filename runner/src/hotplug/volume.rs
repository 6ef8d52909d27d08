//! A PVC on the SCSI bus. Its backend is this pod's own mount of it, or else a descriptor from its attachment pod.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bellows_protocol::agent::{AddDisk, ReleaseDisk};
use bellows_protocol::devices::Volume;
use bellows_protocol::pod::CacheMode;
use bellows_protocol::qmp::Client;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::attached_pvc::{AttachedPvc, remove_fdset};
use super::device::{Device, QmpCommand};
use super::inventory::{Hotplug, build_mount};
use super::usage;
use crate::qemu::block::Layer;
use crate::qemu::devices::{SCSI_BUS, get_error_actions};

/// The timeout for the agent to unmount and flush the disk during a forced detach.
const FORCED_RELEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for a wake to receive a disk from a replaced attachment pod, after which it uses the old disk.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(5);

impl Device for Volume {
    async fn open_backend(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<QmpCommand> {
        if let Some(pvc) = hotplug.get_mounted_pvc(&self.name) {
            return Ok(("blockdev-add", Layer::from(pvc).build_node(Some(device_id), self.read_only)));
        }
        if !hotplug.lock_resources().attached_pvcs.contains_key(device_id) {
            let attached_pvc = open_attached_pvc(self, hotplug, monitor, device_id).await?;
            hotplug.lock_resources().attached_pvcs.insert(device_id.into(), attached_pvc);
        }
        Ok(("blockdev-add", hotplug.lock_resources().attached_pvcs[device_id].top_node.clone()))
    }

    /// Switches to the disk from a new attachment pod, because the volume may have been detached from the node after
    /// the old pod exited. QEMU refuses that unless it can flush the old disk, so no write is lost silently.
    async fn refresh_backend(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<()> {
        if hotplug
            .lock_resources()
            .attached_pvcs
            .get_mut(device_id)
            .is_none_or(AttachedPvc::is_attachment_pod_connected)
        {
            return Ok(());
        }
        // A hibernation must not replace QEMU between `open_attached_pvc` and `blockdev-reopen`.
        let _migration_blocker = hotplug.vm.block_migration().await;
        let new_pvc = open_attached_pvc(self, hotplug, monitor, device_id).await?;
        let reopen_result =
            monitor.execute_ignoring_reply("blockdev-reopen", json!({ "options": [new_pvc.top_node] })).await;
        let unused_pvc = match reopen_result {
            Ok(()) => hotplug.lock_resources().attached_pvcs.insert(device_id.into(), new_pvc),
            Err(_) => Some(new_pvc),
        };
        if let Some(unused_pvc) = unused_pvc {
            unused_pvc.close(monitor).await?;
        }
        reopen_result.with_context(|| format!("cannot switch disk {} to its new attachment pod", self.name))
    }

    fn build_device_arguments(&self, hotplug: &Hotplug, device_id: &str, slot: u8) -> Value {
        let mut arguments = json!({
            "driver": "scsi-hd",
            "id": device_id,
            "drive": device_id,
            "bus": SCSI_BUS,
            "scsi-id": slot + 1,
            "lun": 0,
            "serial": self.serial,
            "device_id": self.serial,
            "write-cache": if hotplug.cache_mode == CacheMode::WriteThrough { "off" } else { "on" },
        });
        for (key, action) in get_error_actions(self.read_only) {
            arguments[key] = json!(action);
        }
        arguments
    }

    async fn configure_in_guest(&self, _: &Hotplug, _: &str, agent: &Client) -> Result<()> {
        agent.execute(&AddDisk { serial: self.serial.clone(), mount: build_mount(self) }).await?;
        Ok(())
    }

    async fn release_in_guest(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<()> {
        let guest_release = async {
            let Some(agent) = hotplug.get_bellows_agent()? else {
                return usage::check_volume_unused(hotplug, monitor, self, device_id).await;
            };
            agent.execute(&ReleaseDisk { serial: self.serial.clone(), path: self.mount_path.clone() }).await?;
            Ok(())
        };
        let is_forced = hotplug.lock_resources().force_detach_ids.contains(device_id);
        if !is_forced {
            let error_hint = "unmount it in the guest, or detach it anyway with `kubectl vm remove-volume --force`";
            return guest_release.await.map_err(|error| anyhow!("{error:#}; {error_hint}"));
        }
        let release_result = timeout(FORCED_RELEASE_TIMEOUT, guest_release)
            .await
            .with_context(|| format!("the guest did not release the disk within {FORCED_RELEASE_TIMEOUT:?}"));
        if let Err(error) = release_result.flatten() {
            tracing::warn!("detaching disk {} by force: {error:#}", self.name);
        }
        Ok(())
    }

    fn build_backend_removal(device_id: &str) -> QmpCommand {
        ("blockdev-del", json!({ "node-name": device_id }))
    }

    async fn close_backend(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<()> {
        if let Some(pvc) = hotplug.get_mounted_pvc(&self.name) {
            remove_fdset(monitor, pvc.descriptor).await?;
            hotplug.vm.wait_for_launcher().await.close_hotplug_descriptor(pvc.descriptor);
            hotplug.lock_resources().mounted_pvcs.remove(&self.name);
        }
        let Some(attached_pvc) = hotplug.lock_resources().attached_pvcs.remove(device_id) else { return Ok(()) };
        attached_pvc.close(monitor).await
    }
}

/// Adds the volume's disk to the new QEMU of a hibernated guest, if the disk came from an attachment pod.
pub(super) async fn restore_attached_pvc(
    volume: &Volume,
    hotplug: &Hotplug,
    monitor: &Client,
    device_id: &str,
) -> Result<()> {
    let Some(mut attached_pvc) = hotplug.lock_resources().attached_pvcs.remove(device_id) else { return Ok(()) };
    if !attached_pvc.is_attachment_pod_connected()
        && let Ok(Ok(new_pvc)) = timeout(REOPEN_TIMEOUT, open_attached_pvc(volume, hotplug, monitor, device_id)).await
    {
        attached_pvc = new_pvc;
    } else {
        attached_pvc.add_file_node(volume, device_id, (monitor, &hotplug.monitor_socket)).await?;
    }
    hotplug.lock_resources().attached_pvcs.insert(device_id.into(), attached_pvc);
    Ok(())
}

async fn open_attached_pvc(
    volume: &Volume,
    hotplug: &Hotplug,
    monitor: &Client,
    device_id: &str,
) -> Result<AttachedPvc> {
    AttachedPvc::open(volume, device_id, (monitor, &hotplug.monitor_socket), &hotplug.peers, &hotplug.attachments).await
}
