//! `bellows-runner serve-disk`: mounts a PVC, and serves its disk to a pod that does not mount it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bellows_protocol::pod::{DISK_PORT, DiskTransport, JOB_DISK_NAME, ServeDisk};
use bellows_shared::run_config::VolumeContent;
use futures::StreamExt;
use qapi::qmp::quit;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::qemu::block::{PvcDisk, format_disk_node_name};
use crate::qemu::command_line::build_storage_arguments;
use crate::qemu::socket::QemuSocket;
use crate::qemu::{self, Qemu, nbd};
use crate::server::peer_tls::{ConnectionType, Peers, Stream};
use crate::server::tunnel::forward_to_socket;
use crate::storage::attachment::send_disk;
use crate::storage::pvc::{self, DiskUsage, OpenedPvc, PvcOptions};

pub async fn serve_disk(job: ServeDisk) -> Result<()> {
    let sigterm = signal(SignalKind::terminate())?;
    let open_result = pvc::open_pvc(JOB_DISK_NAME, build_pvc_options(&job)).await;
    let OpenedPvc { file, disk, .. } = open_result.with_context(|| format!("cannot open PVC {}", job.pvc_name))?;
    // A lock would outlive its QEMU, as this process shares the open file, and would block a replacement pod's file.
    let disk = PvcDisk { uses_locks: false, ..disk };
    match job.transport {
        DiskTransport::Descriptor => {
            let (file, pvc_name) = (Arc::new(file), job.pvc_name);
            let serve_runner = move |stream| {
                let (file, pvc_name) = (file.clone(), pvc_name.clone());
                async move { send_disk(stream, pvc_name, disk, &file).await }
            };
            serve_until_drained(&job.uid, sigterm, serve_runner).await
        }
        DiskTransport::Nbd => export_over_nbd(&job, sigterm, file, disk).await,
    }
}

async fn export_over_nbd(job: &ServeDisk, sigterm: Signal, file: File, disk: PvcDisk) -> Result<()> {
    qemu::create_socket_directory()?;
    let qemu_arguments = build_storage_arguments(qemu::SOCKET_DIRECTORY.as_ref(), disk);
    let monitor_socket = QemuSocket::default();
    let (monitor, events) = monitor_socket.create_client();
    let qemu = Qemu::start(qemu_arguments, vec![file.as_raw_fd()], &monitor_socket, &monitor).await?;
    let socket_path = qemu::get_socket_path("disk");
    nbd::start_server(&monitor, &socket_path).await?;
    nbd::add_export(&monitor, &format_disk_node_name(0), &job.pvc_name, false).await?;
    let serve_importer = move |stream| {
        let socket_path = socket_path.clone();
        async move { Ok(forward_to_socket(stream, socket_path).await?) }
    };
    tokio::select! {
        result = serve_until_drained(&job.uid, sigterm, serve_importer) => {
            result?;
            drop(monitor.execute(&quit {}).await);
        }
        _ = events.count() => {}
    }
    match qemu.wait_for_exit().await? {
        (exit_status, _) if exit_status.success() => Ok(()),
        (exit_status, stderr_tail) => bail!("QEMU exited with {exit_status}: {stderr_tail}"),
    }
}

/// After SIGTERM, returns once the clients have disconnected, so that the volume stays mounted while they use it.
async fn serve_until_drained<F: Future<Output = Result<()>> + Send + 'static>(
    uid: &str,
    mut sigterm: Signal,
    serve_client: impl Fn(Stream) -> F + Clone + Send + 'static,
) -> Result<()> {
    let connection_tracker = watch::Sender::new(());
    let handler_connection_tracker = connection_tracker.clone();
    let handle_connection = move |connection_type, stream| {
        if connection_type == Some(ConnectionType::Disk) {
            let (connection_guard, client_future) = (handler_connection_tracker.subscribe(), serve_client(stream));
            tokio::spawn(async move {
                if let Err(error) = client_future.await {
                    tracing::warn!("cannot serve the disk to a client: {error:#}");
                }
                drop(connection_guard);
            });
        }
    };
    let listener_task = Arc::new(Peers::load(uid)?).listen(DISK_PORT, handle_connection).await?;
    sigterm.recv().await;
    listener_task.abort();
    connection_tracker.closed().await;
    Ok(())
}

fn build_pvc_options(job: &ServeDisk) -> PvcOptions {
    let content = match job {
        ServeDisk { expects_file_system: true, .. } => VolumeContent::FormattedDisk,
        ServeDisk { has_disk: true, .. } => VolumeContent::Disk,
        ServeDisk { is_new: true, .. } => VolumeContent::New,
        _ => VolumeContent::Unknown,
    };
    let usage = if job.format_if_blank || job.expects_file_system { DiskUsage::Mounted } else { DiskUsage::Raw };
    let ServeDisk { is_block_device, capacity_bytes, read_only, cache, .. } = *job;
    PvcOptions { is_block: is_block_device, max_bytes: Some(capacity_bytes), read_only, usage, content, cache }
}
