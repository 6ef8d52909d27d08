//! The source of a migration. It owns the guest, and decides whether to switch over or to roll back.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bellows_protocol::agent::Bytes;
use bellows_protocol::control::State;
use bellows_protocol::migration::{MigrationCommand, OutgoingMigration, Progress, SetMigration, Stage, Transfer};
use bellows_protocol::qmp::{self, Client};
use bellows_protocol::switchover::{Confirm, Receive, Run, WriteDiskChunk};
use bellows_protocol::{Exit, Reason};
use qapi::qmp::query_hotpluggable_cpus;
use tokio::sync::broadcast;
use tokio::time::sleep;

use super::cancellation::{CancelLevel, Cancellation};
use super::target_client::{
    append_target_exit_message, classify_target_error, connect_to_target, open_tunnels, read_target_exit,
    send_run_command,
};
use crate::hotplug::Hotplug;
use crate::machine::MigrationProperties;
use crate::qemu;
use crate::server::peer_tls::Peers;
use crate::state_transfer::failure::{Failure, FailureReason};
use crate::state_transfer::save::{SaveOptions, StateSaver, read_read_only_disks};
use crate::vm::{Request, Vm};

/// Lets the controller receive the final stage before the connection closes.
const EXIT_DELAY: Duration = Duration::from_millis(100);

pub struct MigrationSource {
    vm: Arc<Vm>,
    peers: Arc<Peers>,
    hotplug: Arc<Hotplug>,
    cancellation: Cancellation,
    /// The IDs of all migrations that were requested, so that none starts twice.
    known_migration_ids: Mutex<BTreeSet<String>>,
}

impl MigrationSource {
    pub fn new(vm: Arc<Vm>, peers: Arc<Peers>, hotplug: Arc<Hotplug>) -> Self {
        Self { vm, peers, hotplug, cancellation: Cancellation::default(), known_migration_ids: Mutex::default() }
    }

    /// Cancels the current migration. Has no effect once the switchover has begun.
    pub fn cancel_migration(&self) {
        self.cancellation.raise_level(CancelLevel::Cancelled);
    }

    /// Handles the controller's command, which is idempotent.
    pub fn handle_command(self: &Arc<Self>, SetMigration { id: migration_id, command }: SetMigration) -> Result<()> {
        let latest_migration = self.vm.borrow_state().migration.clone();
        if latest_migration.as_ref().is_some_and(|latest_migration| latest_migration.id == migration_id) {
            match command {
                MigrationCommand::Start(_) => {}
                MigrationCommand::Cancel => self.cancel_migration(),
                MigrationCommand::TargetNeverRan => self.cancellation.raise_level(CancelLevel::TargetNeverRan),
            }
            return Ok(());
        }
        ensure!(
            latest_migration.is_none_or(|latest_migration| latest_migration.stage.has_failed()),
            "cannot apply the command for migration {migration_id}: another migration is in progress"
        );
        let is_new_id =
            self.known_migration_ids.lock().expect("the mutex is not poisoned").insert(migration_id.clone());
        self.cancellation.reset_level();
        let stage = match command {
            MigrationCommand::Start(transfer) if is_new_id => {
                tokio::spawn(self.clone().run_migration(migration_id.clone(), transfer));
                Stage::Preparing
            }
            _ => build_cancelled_failure().into(),
        };
        self.vm.update_state(|state| {
            state.migration = Some(OutgoingMigration { id: migration_id, stage, progress: Progress::default() })
        });
        Ok(())
    }

    async fn run_migration(self: Arc<Self>, migration_id: String, transfer: Transfer) {
        let vm = &*self.vm;
        let abort_signal = self.wait_for_cancel_or_timeout(transfer.completion_timeout_seconds);
        tokio::pin!(abort_signal);
        // Waits for a freeze, a dump or a hotplug operation to finish.
        let prerequisites = async {
            (
                vm.lock_for_migration().await,
                vm.wait_for_migration_properties().await,
                vm.wait_for_untimed_monitor().await,
            )
        };
        let (migration_lock, migration_properties, monitor) = tokio::select! {
            prerequisites = prerequisites => prerequisites,
            failure = &mut abort_signal => return set_stage(vm, failure.into()),
        };
        // `was_running` and `qemu_events` are obtained atomically with the readiness check, so no event is missed.
        let was_running = vm.is_running();
        let qemu_events = vm.subscribe_to_events();
        if let Err(error) = self.begin_migration().await {
            return set_stage(vm, Failure::new(FailureReason::GuestNotReady, error).into());
        }
        let options = build_save_options(&transfer);
        let mut saver = StateSaver::new(vm, monitor.clone(), &migration_properties.disks, options, set_progress);
        let mut tunnels = Vec::new();
        let mut target_connection = None;

        let state_transfer = async {
            let (target_client, events) =
                target_connection.insert(connect_to_target(&self.peers, transfer.target).await?);
            self.prepare_target(&monitor, migration_properties, target_client, &migration_id, transfer.post_copy)
                .await?;
            tunnels = open_tunnels(&self.peers, transfer.target)?;
            set_stage(vm, Stage::Transferring);
            tokio::select! {
                result = saver.save_state() => result?,
                exit = read_target_exit(events) => {
                    return Err(exit.unwrap_or_else(|| classify_target_error(qmp::Error::Closed)));
                }
            }
            target_client.execute(&Confirm {}).await.map_err(classify_target_error)?;
            Ok(target_client.clone())
        };
        let transfer_result = tokio::select! {
            biased;
            failure = &mut abort_signal => Err(failure),
            failure = wait_for_machine_change(qemu_events) => Err(failure),
            result = state_transfer => result,
        };
        let switchover_result = match transfer_result {
            // QEMU resumes the guest automatically if it detects late that the transfer has failed.
            Ok(_) if vm.is_running() => {
                Err(Failure::new(FailureReason::TransferFailed, "QEMU resumed the guest on the source"))
            }
            Ok(target_client) => self.switch_over(target_client, &migration_id, &transfer, was_running).await,
            Err(failure) => Err(failure),
        };

        let exit = match switchover_result {
            Ok(()) => complete_migration(vm, &mut saver, was_running).await,
            Err(failure) => {
                drop(tunnels);
                saver.report_progress();
                match saver.roll_back(was_running).await {
                    Ok(()) => {
                        return set_stage(vm, append_target_exit_message(failure, target_connection).await.into());
                    }
                    // The supervisor exits with QEMU's own error.
                    Err(error) if qemu::is_monitor_closed(&error) => return std::mem::forget(migration_lock),
                    Err(error) => build_guest_lost_exit(format!("{}, and then {error:#}", failure.message)),
                }
            }
        };
        // The guest never runs in this pod again, so the lock is never released.
        std::mem::forget(migration_lock);
        vm.request_exit(exit);
    }

    async fn wait_for_cancel_or_timeout(&self, timeout_seconds: u64) -> Failure {
        tokio::select! {
            () = self.cancellation.wait_for_level(CancelLevel::Cancelled) => build_cancelled_failure(),
            () = sleep(Duration::from_secs(timeout_seconds)) => {
                let message = format!("the migration did not complete within {timeout_seconds} s");
                Failure::new(FailureReason::CompletionTimeout, message)
            }
        }
    }

    async fn begin_migration(&self) -> Result<()> {
        ensure!(self.vm.is_ready(), "the guest is booting");
        let blocked_disk_name = self.vm.borrow_state().blocked_disk_name.clone();
        if let Some(disk_name) = blocked_disk_name {
            bail!("the guest is paused on a disk error of disk {disk_name}");
        }
        self.vm.execute_request(Request::BeginMigration).await
    }

    /// Makes the target build the same machine, and sends it the disks that QEMU does not mirror.
    async fn prepare_target(
        &self,
        monitor: &Client,
        migration_properties: &MigrationProperties,
        target_client: &Client,
        migration_id: &str,
        is_post_copy: bool,
    ) -> Result<(), Failure> {
        let (volumes, networks) = self.hotplug.list_plugged_devices();
        let vcpus = monitor.execute(&query_hotpluggable_cpus {}).await?;
        let receive_command = Receive {
            id: migration_id.into(),
            boot_properties: migration_properties.boot_properties.clone(),
            vcpus,
            volumes,
            networks,
            post_copy: is_post_copy,
        };
        target_client.execute(&receive_command).await.map_err(classify_target_error)?;

        let mut write_commands = Vec::new();
        read_read_only_disks(&migration_properties.disks, |disk_index, offset, chunk| {
            write_commands.push(WriteDiskChunk { disk_index, offset, content: Bytes(chunk.into()) });
        })?;
        for command in write_commands {
            target_client.execute(&command).await.map_err(classify_target_error)?;
        }
        Ok(())
    }

    /// Relinquishes the guest and sends [`Run`] to the target. Fails only if the target provably never ran the guest,
    /// and does not return while that is unknown.
    async fn switch_over(
        &self,
        target_client: Client,
        migration_id: &str,
        transfer: &Transfer,
        was_running: bool,
    ) -> Result<(), Failure> {
        let vm = &*self.vm;
        vm.execute_request(Request::Relinquish).await?;
        set_stage(vm, Stage::Switching);
        let run_command = Run {
            id: migration_id.into(),
            should_resume: was_running,
            state: State { migration: None, ..vm.borrow_state().clone() },
            desired_cpu_count: vm.get_desired_cpu_count(),
            is_agent_port_open: vm.is_agent_port_open(),
            ssh_port: vm.get_ssh_port(),
        };
        let result = tokio::select! {
            result = send_run_command(&self.peers, transfer.target, target_client, &run_command) => result,
            () = self.cancellation.wait_for_level(CancelLevel::TargetNeverRan) => {
                Err(Failure::new(FailureReason::TargetLost, "the target exited before it ran the guest"))
            }
        };
        if result.is_err() {
            vm.execute_request(Request::ConfirmTargetNeverRan).await?;
        }
        result
    }
}

fn build_save_options(transfer: &Transfer) -> SaveOptions {
    SaveOptions {
        bytes_per_second: transfer.max_bytes_per_second,
        auto_converge: transfer.auto_converge,
        post_copy_after_seconds: transfer.post_copy.then_some(transfer.completion_timeout_seconds / 2),
        is_incremental: transfer.is_incremental,
        stall_timeout_seconds: transfer.progress_timeout_seconds,
    }
}

fn build_cancelled_failure() -> Failure {
    Failure::new(FailureReason::Cancelled, "the migration was cancelled")
}

fn build_guest_lost_exit(cause: String) -> Exit {
    Exit::new(Reason::QemuCrashed, format!("the guest was lost in a migration: {cause}"))
}

fn set_stage(vm: &Vm, stage: Stage) {
    tracing::info!("migration: {stage:?}");
    vm.update_state(|state| {
        if let Some(migration) = &mut state.migration {
            migration.stage = stage;
        }
    });
}

fn set_progress(vm: &Vm, progress: &Progress) {
    vm.update_state(|state| {
        if let Some(migration) = &mut state.migration {
            migration.progress = progress.clone();
        }
    });
}

/// Waits for the transfer to complete, and returns the source's exit. The target must already own the guest.
async fn complete_migration(vm: &Vm, saver: &mut StateSaver<'_>, was_running: bool) -> Exit {
    if was_running {
        saver.record_downtime();
    }
    if let Err(failure) = saver.wait_for_completion().await {
        return build_guest_lost_exit(failure.message);
    }
    saver.report_progress();
    set_stage(vm, Stage::Completed);
    sleep(EXIT_DELAY).await;
    Exit::new(Reason::Migrated, "the guest runs in another pod")
}

/// Returns on a `RESET` or `DEVICE_DELETED` event, after which the target's machine no longer matches.
async fn wait_for_machine_change(mut events: broadcast::Receiver<qmp::Event>) -> Failure {
    while events.recv().await.is_ok_and(|event| !matches!(&*event.name, "RESET" | "DEVICE_DELETED")) {}
    Failure::new(FailureReason::GuestChanged, "the guest rebooted or ejected a device during the transfer")
}
