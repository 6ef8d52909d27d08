//! Drives QEMU's outgoing transfer of the disks and the memory, and rolls it back from any stage.

use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::migration::Progress;
use bellows_protocol::qmp::Client;
use bellows_protocol::run_state::RunState;
use qapi::qmp::migrate_cancel;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::failure::{Failure, FailureReason};
use super::mirror;
use super::progress::StallDetector;
use super::qmp_commands::{announce_guest, build_uri_arguments, set_capabilities};
use super::sockets::get_memory_socket_path;
use crate::qemu;
use crate::qemu::description::Disk;
use crate::storage::{content, get_local_file_path};
use crate::vm::{Request, Vm};

const PROGRESS_REPORT_INTERVAL: Duration = Duration::from_secs(2);
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(120);
/// Post-copy, if enabled, starts at this pass over the memory at the latest.
const POST_COPY_START_PASS: u64 = 3;

/// The reply to `query-migrate`. qapi's type rejects statuses that a newer QEMU adds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct MigrationInfo {
    status: String,
    #[serde(rename = "error-desc")]
    error_description: Option<String>,
    ram: RamStatistics,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct RamStatistics {
    #[serde(rename = "transferred")]
    transferred_bytes: u64,
    #[serde(rename = "remaining")]
    remaining_bytes: u64,
    #[serde(rename = "total")]
    total_bytes: u64,
    dirty_sync_count: u64,
}

pub struct SaveOptions {
    /// The bandwidth limit; 0 is unlimited.
    pub bytes_per_second: u64,
    pub auto_converge: bool,
    /// If set, enables post-copy, which starts after this many seconds at the latest.
    pub post_copy_after_seconds: Option<u64>,
    /// Whether to skip the data in a disk's base image.
    pub is_incremental: bool,
    /// The transfer fails if it sends no data for this many seconds.
    pub stall_timeout_seconds: u64,
}

pub struct StateSaver<'a> {
    vm: &'a Vm,
    monitor: Client,
    disks: &'a [Disk],
    options: SaveOptions,
    /// Receives the progress once per [`PROGRESS_REPORT_INTERVAL`].
    on_progress: fn(&Vm, &Progress),
    progress: Progress,
    start_time: Instant,
    last_report_time: Instant,
    /// When the guest was first observed to be paused.
    pause_time: Option<Instant>,
    stall_detector: StallDetector,
}

/// Returns QEMU's `downtime-limit`. It rises with `pass_count`, so that a guest that dirties memory fast converges.
fn compute_downtime_limit_ms(pass_count: u64) -> u64 {
    (50 * pass_count.saturating_sub(4)).clamp(50, 500)
}

impl<'a> StateSaver<'a> {
    pub fn new(
        vm: &'a Vm,
        monitor: Client,
        disks: &'a [Disk],
        options: SaveOptions,
        on_progress: fn(&Vm, &Progress),
    ) -> Self {
        let now = Instant::now();
        Self {
            vm,
            monitor,
            disks,
            options,
            on_progress,
            progress: Progress::default(),
            start_time: now,
            last_report_time: now,
            pause_time: None,
            stall_detector: StallDetector::new(now),
        }
    }

    /// Returns with the guest paused, once all state that is needed to resume it has been written to the sockets.
    pub async fn save_state(&mut self) -> Result<(), Failure> {
        self.progress.setup_ms = measure_elapsed_ms(self.start_time);
        self.start_time = Instant::now();
        self.save_disks().await?;
        self.save_memory().await?;
        mirror::complete_jobs(self.vm, &self.monitor, self.disks).await?;
        self.monitor.execute_ignoring_reply("migrate-continue", json!({ "state": "pre-switchover" })).await?;
        self.wait_for_status(&["completed", "postcopy-active"]).await
    }

    /// Waits for the rest of the memory, which a post-copy sends after [`Self::save_state`] has returned.
    pub async fn wait_for_completion(&mut self) -> Result<(), Failure> {
        self.wait_for_status(&["completed"]).await
    }

    /// Records the time since the guest was paused as the downtime.
    pub fn record_downtime(&mut self) {
        self.progress.downtime_ms = self.pause_time.map_or(0, measure_elapsed_ms);
    }

    pub fn report_progress(&mut self) {
        self.progress.total_ms = measure_elapsed_ms(self.start_time);
        self.last_report_time = Instant::now();
        (self.on_progress)(self.vm, &self.progress);
    }

    /// Cancels the transfer and restores the guest's run state. The caller must have closed the sockets, as QEMU may be
    /// blocked in a write to one.
    pub async fn roll_back(&self, was_running: bool) -> Result<()> {
        let rollback_result = timeout(ROLLBACK_TIMEOUT, self.cancel_and_resume(was_running)).await;
        rollback_result.with_context(|| format!("the rollback timed out after {ROLLBACK_TIMEOUT:?}"))??;
        let removal_result = timeout(ROLLBACK_TIMEOUT, mirror::remove_jobs(self.vm, &self.monitor, self.disks)).await;
        if let Err(error) = removal_result.with_context(|| format!("timed out after {ROLLBACK_TIMEOUT:?}")).flatten() {
            tracing::warn!("cannot remove the mirror jobs of a failed transfer: {error:#}");
        }
        self.vm.execute_request(Request::FinishRollback).await
    }

    async fn cancel_and_resume(&self, was_running: bool) -> Result<()> {
        let Self { vm, monitor, .. } = self;
        vm.execute_request(Request::BeginRollback).await?;
        monitor.execute(&migrate_cancel {}).await?;
        let is_terminal_status = |status: &str| matches!(status, "" | "none" | "completed" | "failed" | "cancelled");
        vm.poll_until(|| async { Ok(is_terminal_status(&query_migration(monitor).await?.status).then_some(())) })
            .await?;
        // Only `cont` reactivates the block nodes that a completed transfer has inactivated.
        if was_running || qemu::query_run_state(monitor).await? == RunState::Postmigrate {
            vm.poll_until(|| async { Ok(vm.send_request(Request::ResumeForRollback).await?.ok()) }).await?;
            announce_guest(monitor).await;
        }
        if !was_running {
            vm.execute_request(Request::PauseForRollback).await?;
        }
        Ok(())
    }

    async fn save_disks(&mut self) -> Result<(), Failure> {
        self.progress.status = "copying-disks".into();
        mirror::start_jobs(&self.monitor, self.disks, self.options.bytes_per_second, self.options.is_incremental)
            .await?;
        self.stall_detector = StallDetector::new(Instant::now());
        loop {
            let next_poll = self.vm.wait_for_next_poll();
            let jobs = mirror::check_jobs(&self.monitor).await?;
            let total_bytes: u64 = jobs.iter().map(|job| job.total_bytes).sum();
            let copied_bytes = jobs.iter().map(|job| job.copied_bytes).sum();
            if jobs.iter().all(|job| job.status == "ready") {
                return Ok(());
            }
            self.record_progress(copied_bytes, total_bytes.saturating_sub(copied_bytes), total_bytes)?;
            next_poll.await;
        }
    }

    async fn save_memory(&mut self) -> Result<(), Failure> {
        let SaveOptions { bytes_per_second, auto_converge, mut post_copy_after_seconds, .. } = self.options;
        let capabilities = [
            ("events", true),
            ("pause-before-switchover", true),
            ("auto-converge", auto_converge),
            ("postcopy-ram", post_copy_after_seconds.is_some()),
        ];
        set_capabilities(&self.monitor, &capabilities).await?;
        let mut downtime_limit_ms = compute_downtime_limit_ms(0);
        let parameters = json!({ "max-bandwidth": bytes_per_second, "downtime-limit": downtime_limit_ms });
        self.monitor.execute_ignoring_reply("migrate-set-parameters", parameters).await?;
        self.monitor.execute_ignoring_reply("migrate", build_uri_arguments(&get_memory_socket_path())).await?;

        loop {
            let next_poll = self.vm.wait_for_next_poll();
            let MigrationInfo { status, ram, .. } = self.poll_migration().await?;
            if status == "pre-switchover" {
                return Ok(());
            }
            let pass_count = ram.dirty_sync_count;
            if compute_downtime_limit_ms(pass_count) != downtime_limit_ms {
                downtime_limit_ms = compute_downtime_limit_ms(pass_count);
                self.monitor
                    .execute_ignoring_reply("migrate-set-parameters", json!({ "downtime-limit": downtime_limit_ms }))
                    .await?;
            }
            let is_post_copy_due = post_copy_after_seconds.is_some_and(|delay_seconds| {
                pass_count >= POST_COPY_START_PASS || self.start_time.elapsed().as_secs() >= delay_seconds
            });
            if is_post_copy_due && status == "active" {
                self.monitor.execute_ignoring_reply("migrate-start-postcopy", json!({})).await?;
                post_copy_after_seconds = None;
            }
            next_poll.await;
        }
    }

    async fn wait_for_status(&mut self, expected_statuses: &[&str]) -> Result<(), Failure> {
        loop {
            let next_poll = self.vm.wait_for_next_poll();
            if expected_statuses.contains(&&*self.poll_migration().await?.status) {
                return Ok(());
            }
            next_poll.await;
        }
    }

    /// Queries QEMU and records the progress. Fails if the transfer has failed or stalled.
    async fn poll_migration(&mut self) -> Result<MigrationInfo, Failure> {
        if !self.vm.is_running() {
            self.pause_time.get_or_insert_with(Instant::now);
        }
        let migration = query_migration(&self.monitor).await?;
        let MigrationInfo { status, error_description, ram } = &migration;
        if matches!(&**status, "failed" | "cancelled" | "postcopy-paused") {
            let message = format!("cannot transfer the memory: {}", error_description.as_ref().unwrap_or(status));
            return Err(Failure::new(FailureReason::TransferFailed, message));
        }
        if self.progress.status != *status {
            tracing::info!("migration status is {status}");
            self.progress.status = status.clone();
        }
        if ram.total_bytes > 0 {
            self.record_progress(ram.transferred_bytes, ram.remaining_bytes, ram.total_bytes)?;
        }
        Ok(migration)
    }

    /// Records the byte counts. Fails if `sent_bytes` has not changed for `stall_timeout_seconds`.
    fn record_progress(&mut self, sent_bytes: u64, remaining_bytes: u64, total_bytes: u64) -> Result<(), Failure> {
        self.progress.transferred_bytes = sent_bytes;
        self.progress.remaining_bytes = remaining_bytes;
        self.progress.total_bytes = total_bytes;
        if self.last_report_time.elapsed() >= PROGRESS_REPORT_INTERVAL {
            self.report_progress();
        }
        let timeout_seconds = self.options.stall_timeout_seconds;
        let is_stalled = self.stall_detector.measure_stall(sent_bytes, Instant::now()).as_secs() >= timeout_seconds;
        let is_all_data_sent = self.pause_time.is_some() && remaining_bytes == 0;
        if is_stalled && !is_all_data_sent {
            let message = format!("no data was transferred for {timeout_seconds} s");
            return Err(Failure::new(FailureReason::NoProgress, message));
        }
        Ok(())
    }
}

/// Calls `visit_chunk` with the disk index, offset and content of each data chunk of the read-only pod-local disks.
/// QEMU cannot mirror to a read-only disk, so the runner copies these itself.
pub fn read_read_only_disks(disks: &[Disk], mut visit_chunk: impl FnMut(usize, u64, &[u8])) -> Result<()> {
    for (index, disk) in disks.iter().enumerate().filter(|(_, disk)| disk.read_only) {
        let Some(disk_path) = get_local_file_path(disk) else { continue };
        // QEMU owns the file, and could have replaced it with a symlink to the pod's TLS keys.
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(disk_path)?;
        let _ = content::visit_data_chunks(&file, |offset, chunk| {
            visit_chunk(index, offset, chunk);
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

async fn query_migration(monitor: &Client) -> Result<MigrationInfo> {
    Ok(monitor.execute_json("query-migrate", json!({})).await?)
}

fn measure_elapsed_ms(start_time: Instant) -> u64 {
    start_time.elapsed().as_millis() as u64
}
