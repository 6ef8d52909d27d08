//! Populates a DataVolume's PVC.
//!
//! ```text
//! http ─────────────────────────────┐             ┌─ raw ───────────────────────┐
//! registry ─▶ decompress ─▶ layer ──┴▶ decompress ┴─ qcow2 ─▶ scratch ─▶ convert ┼▶ target
//! peer ────────────────────────────────────────────────────────────────▶ convert ┘
//! ```

mod convert;
mod decompress;
mod download;
mod http;
mod image;
mod layers;
mod progress;
pub mod qcow2_sorter;
mod stack;
mod stream;
mod target;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bellows_protocol::import::{self, Import, Origin};
use bellows_protocol::pod;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use self::stack::LayerStack;
use self::target::{Head, Target};
use crate::registry;
use crate::server::peer_tls::{ConnectionType, Peers};
use crate::server::tunnel::Tunnel;

pub async fn import_disk(job: Import) -> Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    if let Some(secret_name) = &job.secret {
        let known_keys = [import::USERNAME_KEY, import::CA_CERTIFICATE_KEY, import::DOCKER_CONFIG_KEY];
        let has_known_key = known_keys.iter().any(|key| registry::read_secret_files(key).next().is_some());
        ensure!(
            has_known_key,
            "Secret {secret_name} does not exist, or has none of the keys {}",
            known_keys.join(", ")
        );
    }
    let target = Arc::new(Target::open(Path::new(&pod::get_pvc_path(pod::JOB_DISK_NAME, job.is_block_device)), &job)?);
    let body_future = async {
        let head = copy_body(job.origin, &job.allowed_link_local_addresses, target.clone()).await?;
        let target = target.clone();
        spawn_blocking(move || target.zero_from_offset(head.disk_bytes).map(|()| head)).await?
    };
    let head = tokio::select! {
        head = body_future => head,
        _ = sigterm.recv() => Err(anyhow::anyhow!("the import was interrupted by SIGTERM")),
    };
    head.and_then(|head| target.commit_disk(&head)).map_err(|cause| target.abort_import(cause))
}

/// Writes all of the disk except its head.
async fn copy_body(origin: Origin, allowed_link_local_addresses: &[IpAddr], target: Arc<Target>) -> Result<Head> {
    match origin {
        Origin::Blank => Ok(Head::default()),
        Origin::Http { url, checksum } => {
            let download = http::start_download(&url, checksum.as_deref(), allowed_link_local_addresses).await?;
            spawn_blocking(move || image::write_image(download.framing, download, &target)).await?
        }
        Origin::Registry { url } => {
            let layers = layers::list_layers(&url, allowed_link_local_addresses).await;
            let layers = layers.with_context(|| format!("cannot pull {url}"))?;
            let mut layer_stack = LayerStack::default();
            let mut head = None;
            for layer in layers.iter_layers_top_down() {
                let download = layers.start_download(layer).await?;
                let target = target.clone();
                let read_layer = move || {
                    layers::write_disk(download, &mut layer_stack, &target)
                        .map(|layer_head| (layer_stack, head.or(layer_head)))
                };
                (layer_stack, head) = spawn_blocking(read_layer).await??;
            }
            head.with_context(|| format!("{url} has no file in /disk/, and no /disk.qcow2"))
        }
        Origin::Peer { uid, address, pvc_name } => {
            let socket_path = Path::new(import::SCRATCH_DIRECTORY).join("source.sock");
            let _tunnel = Tunnel::open(Arc::new(Peers::load(&uid)?), &socket_path, ConnectionType::Disk, address)?;
            spawn_blocking(move || convert::copy_nbd_export(&socket_path, &pvc_name, &target)).await?
        }
    }
}
