//! Sends the files of ConfigMap and Secret disks to the guest: all at each boot, and watched ones when they change.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::agent::{FileVolume, Mount, Source};
use bellows_protocol::qmp::Client;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::unix::AsyncFd;

use super::error::extract_agent_error;
use crate::storage::files::{self, BatchReader};
use crate::vm::Vm;

const BATCH_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct FileSync {
    /// The directories of the watched volumes, by disk name.
    watched_volumes: BTreeMap<String, PathBuf>,
    /// The [`files::resolve_version_directory`] that this runner last sent.
    sent_versions: BTreeMap<String, PathBuf>,
    /// Created only when needed, as the default `fs.inotify.max_user_instances` is low.
    watcher: Option<(Inotify, AsyncFd<OwnedFd>)>,
}

impl FileSync {
    pub fn new(watched_volumes: BTreeMap<String, PathBuf>) -> Result<Self> {
        let mut file_sync = Self::default();
        for (disk_name, volume_path) in watched_volumes {
            file_sync
                .watch_volume(&disk_name, volume_path)
                .with_context(|| format!("cannot watch the files of disk {disk_name}"))?;
        }
        Ok(file_sync)
    }

    fn watch_volume(&mut self, disk_name: &str, volume_path: PathBuf) -> Result<()> {
        let (inotify, _) = match &mut self.watcher {
            Some(watcher) => watcher,
            empty_watcher => {
                let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
                let descriptor = inotify.as_fd().try_clone_to_owned()?;
                // SAFETY: an `OwnedFd` keeps the same descriptor open until it is dropped.
                let async_descriptor = unsafe { AsyncFd::register(descriptor) }.map_err(std::io::Error::from)?;
                empty_watcher.insert((inotify, async_descriptor))
            }
        };
        // Kubelet completes an update by renaming a symlink.
        inotify.add_watch(&volume_path, AddWatchFlags::IN_MOVED_TO)?;
        self.watched_volumes.insert(disk_name.into(), volume_path);
        Ok(())
    }

    /// Sends the files of all `mounts`, watched or not, to a guest that is booting.
    pub async fn send_all_volumes(&mut self, agent: &Client, mounts: &[Mount]) -> Result<()> {
        for mount in mounts {
            if let Source::Files(FileVolume { disk_name, runner_path }) = &mount.source {
                self.sent_versions.insert(disk_name.clone(), send_volume(agent, disk_name, runner_path).await?);
            }
        }
        Ok(())
    }

    /// Sends each watched volume whenever the guest may not have its current version, as after a migration.
    pub async fn send_changes(&mut self, vm: &Vm, agent: &Client) -> ! {
        let Some((inotify, async_descriptor)) = &self.watcher else { std::future::pending().await };
        let agent = agent.with_timeout(BATCH_TIMEOUT);
        loop {
            vm.wait_until_running().await;
            let mut has_failed = false;
            for (disk_name, volume_path) in &self.watched_volumes {
                if files::resolve_version_directory(volume_path)
                    .is_ok_and(|version_directory| self.sent_versions.get(disk_name) == Some(&version_directory))
                {
                    continue;
                }
                match send_volume(&agent, disk_name, volume_path).await {
                    Ok(version_directory) => drop(self.sent_versions.insert(disk_name.clone(), version_directory)),
                    Err(error) => {
                        tracing::warn!("cannot update the files of disk {disk_name}: {error:#}");
                        has_failed = true;
                    }
                }
            }
            tokio::select! {
                Ok(mut ready_guard) = async_descriptor.readable() => ready_guard.clear_ready(),
                () = tokio::time::sleep(RETRY_INTERVAL), if has_failed => {}
            }
            while inotify.read_events().is_ok() {}
        }
    }
}

/// Sends all files of the volume at `volume_path`, and returns the version directory that they were read from.
async fn send_volume(agent: &Client, disk_name: &str, volume_path: &Path) -> Result<PathBuf> {
    let mut batch_reader = BatchReader::new(disk_name, volume_path);
    loop {
        let (batch, version_directory) = batch_reader.read_batch()?;
        agent.execute(&batch).await.map_err(extract_agent_error)?;
        if batch.is_last {
            return Ok(version_directory);
        }
    }
}
