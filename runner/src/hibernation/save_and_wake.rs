//! One hibernation: saves the guest, kills QEMU, waits for a reason to wake, and restores the guest in a new QEMU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::hibernation::{Phase, Reason, SavedSize};
use bellows_protocol::run_state::RunState;
use bellows_protocol::{Exit, Reason as ExitReason};
use tokio::sync::OwnedRwLockWriteGuard;
use tokio::time::timeout;

use super::reported_state::{
    finish_request, get_hibernation_state, set_phase, set_phase_and_reason, update_hibernation_state,
    wait_for_hibernation_state,
};
use super::sessions::Sessions;
use super::traffic::TrafficMonitor;
use super::{idle, node_memory};
use crate::hotplug::{self, Hotplug};
use crate::state_transfer::file::{self, CorruptionError, SaveOutcome, SavedState};
use crate::vm::{Request, Vm};
use crate::{guest_agent, qemu};

/// A requested hibernation waits for this long without traffic, so that the guest can answer what it has received.
const NO_TRAFFIC_INTERVAL: Duration = Duration::from_secs(1);
const NO_TRAFFIC_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Hibernator {
    pub vm: Arc<Vm>,
    pub hotplug: Arc<Hotplug>,
    pub sessions: Sessions,
    pub traffic: TrafficMonitor,
}

impl Hibernator {
    /// Returns with the guest running, whether or not it has hibernated, or else with the exit of the run.
    pub async fn hibernate_until_woken(&mut self, reason: Reason, request_id: Option<String>) -> Result<(), Exit> {
        let vm = &*self.vm.clone();
        let report_outcome = |phase, reason, message: &str| {
            set_phase_and_reason(vm, phase, reason, message);
            if let Some(request_id) = request_id {
                finish_request(vm, request_id, (phase == Phase::Awake).then_some(message));
            }
        };
        let _migration_lock = match self.begin_save(reason).await {
            Ok(migration_lock) => migration_lock,
            Err(error) => {
                report_outcome(Phase::Awake, Reason::SaveCancelled, &format!("cannot hibernate: {error:#}"));
                return Ok(());
            }
        };
        let saved_state = match self.save_guest().await {
            Ok(SaveOutcome::Saved(saved_state)) => saved_state,
            Ok(SaveOutcome::Cancelled((_, message))) => {
                report_outcome(Phase::Awake, Reason::SaveCancelled, &format!("the save was cancelled: {message}"));
                return Ok(());
            }
            Ok(SaveOutcome::Failed(error)) => {
                report_outcome(Phase::Awake, Reason::SaveFailed, &format!("cannot save the guest: {error:#}"));
                return Ok(());
            }
            Err(error) => {
                return Err(self.build_exit(ExitReason::QemuCrashed, error.context("cannot hibernate")).await);
            }
        };
        report_outcome(
            Phase::Hibernated,
            reason,
            &format!("the saved state has {} MiB", saved_state.content_bytes >> 20),
        );

        let (wake_reason, message) = self.wait_for_wake_reason().await;
        set_phase_and_reason(vm, Phase::Waking, wake_reason, &message);
        if let Err(error) = self.wake_guest(&saved_state).await {
            let is_corrupted = error.is::<CorruptionError>();
            let exit_reason = if is_corrupted { ExitReason::SavedStateCorrupted } else { ExitReason::WakeFailed };
            return Err(self.build_exit(exit_reason, error.context("cannot wake the guest")).await);
        }
        set_phase(vm, Phase::Awake);
        Ok(())
    }

    /// Enters the phase `Saving` and returns the migration lock, or fails without an effect on the guest.
    async fn begin_save(&mut self, reason: Reason) -> Result<OwnedRwLockWriteGuard<()>> {
        let Self { vm, hotplug, sessions, traffic } = self;
        traffic.set_extra_interfaces(hotplug.list_guest_interfaces()).await?;
        if reason == Reason::Requested && get_hibernation_state(vm).settings.wakes_on_connection {
            let traffic_pause =
                async { while timeout(NO_TRAFFIC_INTERVAL, traffic.wait_for_activity()).await.is_ok() {} };
            timeout(NO_TRAFFIC_TIMEOUT, traffic_pause).await.ok().with_context(|| {
                format!("the guest's traffic did not pause for {NO_TRAFFIC_INTERVAL:?} within {NO_TRAFFIC_TIMEOUT:?}")
            })?;
        }
        let migration_lock = timeout(LOCK_TIMEOUT, vm.lock_for_migration()).await;
        let migration_lock = migration_lock.ok().with_context(|| {
            format!("a migration, a freeze, a dump or a hotplug did not finish within {LOCK_TIMEOUT:?}")
        })?;
        let run_state = qemu::query_run_state(vm.wait_for_monitor().await).await?;
        let saved_size = query_size(vm).await?;
        if let Some(blocker) = idle::find_blocker(vm, sessions) {
            bail!(blocker);
        }
        ensure!(run_state == RunState::Running, "the guest is in run state {run_state:?}");
        traffic.intercept_frames()?;
        update_hibernation_state(vm, |state| {
            (state.phase, state.saved_size, state.settings.is_memory_allocated) = (Phase::Saving, saved_size, false);
        });
        Ok(migration_lock)
    }

    async fn save_guest(&mut self) -> Result<SaveOutcome<(Reason, String)>> {
        let vm = &*self.vm.clone();
        let outcome = file::save_state(vm, self.wait_for_wake_trigger()).await?;
        if let SaveOutcome::Saved(_) = outcome {
            // QEMU has flushed and released its disks at the end of the save.
            let launcher = vm.wait_for_launcher().await;
            launcher.kill_qemu().await?;
            if let Err(error) = launcher.lock_boot_disks().and(self.hotplug.lock_volumes(launcher)) {
                tracing::warn!("cannot lock the disks of the hibernated guest: {error}");
            }
            self.traffic.reset_queues()?;
        } else {
            self.resume_traffic().await?;
        }
        Ok(outcome)
    }

    /// Returns why the guest must run, other than a request.
    async fn wait_for_wake_trigger(&mut self) -> (Reason, String) {
        let session_message =
            || "an SSH session, a console, a forwarded port, a command or a shutdown needs the guest".into();
        loop {
            let settings = get_hibernation_state(&self.vm).settings;
            if let Some(inhibit_reason) = settings.inhibit_reason {
                return (Reason::Inhibited, inhibit_reason);
            }
            tokio::select! {
                reason = self.traffic.wait_for_waking_frame(settings.wakes_on_connection) => return match reason {
                    Reason::Traffic => (reason, "a packet arrived for one of the guest's ports".into()),
                    _ => (reason, session_message()),
                },
                () = self.sessions.wait_for_session() => return (Reason::Session, session_message()),
                () = wait_for_hibernation_state(&self.vm, |state| state.settings != settings) => {}
            }
        }
    }

    async fn wait_for_wake_reason(&mut self) -> (Reason, String) {
        let vm = &*self.vm.clone();
        loop {
            match get_hibernation_state(vm).find_pending_request() {
                Some(request) if request.should_hibernate => finish_request(vm, request.id.clone(), None),
                Some(_) => return (Reason::Requested, "an operation requested the wake".into()),
                None => {}
            }
            tokio::select! {
                trigger = self.wait_for_wake_trigger() => return trigger,
                () = wait_for_hibernation_state(vm, |state| state.find_pending_request().is_some()) => {}
            }
        }
    }

    async fn wake_guest(&mut self, saved_state: &SavedState) -> Result<()> {
        let Self { vm, hotplug, sessions, traffic } = self;
        let start_time = Instant::now();
        let log_step = |step: &str| tracing::info!("wake: {step} after {} ms", start_time.elapsed().as_millis());
        let restore_guest = async {
            let (launcher, monitor) = (vm.wait_for_launcher().await, vm.wait_for_untimed_monitor().await);
            node_memory::wait_for_memory(vm, sessions, saved_state.content_bytes).await;
            launcher.launch_qemu(&monitor, true).await?;
            hotplug::restore_devices(hotplug, &monitor).await?;
            log_step("QEMU started");
            saved_state
                .load_state(vm, |remaining_bytes| node_memory::wait_for_memory(vm, sessions, remaining_bytes))
                .await?;
            log_step("state loaded");
            launcher.pin_vcpus(&monitor).await?;
            vm.execute_request(Request::Wake).await
        };
        tokio::select! {
            result = restore_guest => result?,
            never = traffic.buffer_frames() => never,
        }
        self.resume_traffic().await?;
        log_step("traffic resumed");
        Ok(())
    }

    /// The clock is corrected first, so that the guest's first reply has the right time.
    async fn resume_traffic(&mut self) -> Result<()> {
        guest_agent::correct_clock(&self.vm).await;
        self.traffic.release_frames()
    }

    async fn build_exit(&self, reason: ExitReason, error: anyhow::Error) -> Exit {
        let stderr_tail = self.vm.wait_for_launcher().await.kill_qemu().await.unwrap_or_default();
        Exit::new(reason, format!("{error:#}\n{stderr_tail}").trim_end())
    }
}

async fn query_size(vm: &Vm) -> Result<SavedSize> {
    let (monitor, size) = (vm.wait_for_monitor().await, vm.wait_for_launcher().await.description.size);
    let [memory_bytes, requested_memory_bytes] = qemu::query_memory_sizes(monitor, size).await?;
    let plugged_vcpu_count = qemu::query_vcpu_thread_ids(monitor).await?.len().try_into()?;
    Ok(SavedSize { plugged_vcpu_count, memory_bytes, requested_memory_bytes })
}
