//! The disk of a hotplugged volume, which QEMU reads and writes through a descriptor from the volume's attachment pod.

use std::os::fd::{AsFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use bellows_protocol::devices::{SetAttachments, Volume};
use bellows_protocol::qmp::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::qemu::block::{Layer, PvcDisk, lock_writable_disk};
use crate::qemu::socket::QemuSocket;
use crate::server::peer_tls::{ConnectionType, Peers};
use crate::storage::attachment::{receive_disk, wait_for_close};

/// Dropping it tells the attachment pod that the disk is released.
pub struct AttachedPvc {
    /// The options of the volume's top block node, which refers to this disk's file node.
    pub top_node: Value,
    /// Its `descriptor` is the ID of the disk's fdset in QEMU.
    disk: PvcDisk,
    descriptor: OwnedFd,
    /// Completes when the connection to the attachment pod closes.
    connection_task: JoinSet<()>,
}

impl AttachedPvc {
    /// Receives the disk, and adds it to QEMU as a file node. Notifies `attachments` when the attachment pod is gone.
    pub async fn open(
        volume: &Volume,
        device_id: &str,
        (monitor, monitor_socket): (&Client, &QemuSocket),
        peers: &Peers,
        attachments: &watch::Sender<SetAttachments>,
    ) -> Result<Self> {
        let address = attachments.borrow().addresses.get(&volume.name).copied();
        let address = address.context("the volume's attachment pod is not running yet")?;
        let connect_result = peers.connect(address, ConnectionType::Disk).await;
        let mut stream = connect_result.context("cannot connect to the volume's attachment pod")?;
        let receive_result = receive_disk(&mut stream, &volume.pvc_name).await;
        let (disk, descriptor) =
            receive_result.with_context(|| format!("cannot receive the disk from the attachment pod at {address}"))?;

        let (mut connection_task, attachments) = (JoinSet::new(), attachments.clone());
        connection_task.spawn(async move {
            wait_for_close(stream).await;
            attachments.send_modify(|_| {});
        });
        let mut attached_pvc = Self { top_node: Value::Null, disk, descriptor, connection_task };
        attached_pvc.add_file_node(volume, device_id, (monitor, monitor_socket)).await?;
        Ok(attached_pvc)
    }

    /// Adds the disk to a QEMU that does not have it, and sets `top_node`.
    pub async fn add_file_node(
        &mut self,
        volume: &Volume,
        device_id: &str,
        (monitor, monitor_socket): (&Client, &QemuSocket),
    ) -> Result<()> {
        let fdset_id = monitor_socket.add_fdset(monitor, self.descriptor.try_clone()?).await?;
        let disk = PvcDisk { descriptor: fdset_id, ..self.disk };
        let [file_node, top_node] =
            Layer::from(disk).build_separate_nodes(&format_file_node_name(fdset_id), device_id, volume.read_only);
        if let Err(error) = monitor.execute_ignoring_reply("blockdev-add", file_node).await {
            remove_fdset(monitor, fdset_id).await?;
            return Err(error.into());
        }
        (self.disk, self.top_node) = (disk, top_node);
        Ok(())
    }

    pub fn lock_disk(&self) -> nix::Result<()> {
        if self.disk.uses_locks { lock_writable_disk(self.descriptor.as_fd()) } else { Ok(()) }
    }

    pub fn is_attachment_pod_connected(&mut self) -> bool {
        self.connection_task.try_join_next();
        !self.connection_task.is_empty()
    }

    /// Closes the disk in QEMU. No top node may refer to it.
    pub async fn close(self, monitor: &Client) -> Result<()> {
        let arguments = json!({ "node-name": format_file_node_name(self.disk.descriptor) });
        monitor.execute_ignoring_reply("blockdev-del", arguments).await?;
        remove_fdset(monitor, self.disk.descriptor).await
    }
}

fn format_file_node_name(fdset_id: RawFd) -> String {
    format!("fdset{fdset_id}")
}

pub async fn remove_fdset(monitor: &Client, fdset_id: RawFd) -> Result<()> {
    Ok(monitor.execute_ignoring_reply("remove-fd", json!({ "fdset-id": fdset_id })).await?)
}
