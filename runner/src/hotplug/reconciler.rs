//! Attaches and detaches one device, with retries. Devices are reconciled concurrently.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::control::GuestPhase;
use bellows_protocol::devices::{Phase, PluggedDevice};
use bellows_protocol::qmp::{self, Client};
use bellows_protocol::text::{MAX_ERROR_BYTES, truncate_middle};
use qapi::qmp::{DEVICE_DELETED, device_del};
use tokio::time::{sleep, timeout};

use super::device::{Device, QmpCommand};
use super::inventory::Hotplug;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The timeout for the guest to eject a device, after which `device_del` is retried.
const EJECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct DeviceReconciler<D> {
    hotplug: Arc<Hotplug>,
    device: D,
    slot: u8,
    device_id: String,
    /// Whether the device's backend has been added to QEMU.
    has_backend: bool,
}

impl<D: Device> DeviceReconciler<D> {
    pub fn new(hotplug: Arc<Hotplug>, entry: &PluggedDevice<D>) -> Self {
        Self {
            hotplug,
            device: entry.device.clone(),
            slot: entry.slot,
            device_id: D::format_id(entry.slot),
            has_backend: false,
        }
    }

    pub fn get_slot(&self) -> u8 {
        self.slot
    }

    /// Returns the slot once the device has been detached.
    pub async fn run_until_detached(mut self) -> u8 {
        let hotplug = self.hotplug.clone();
        let monitor = hotplug.vm.wait_for_untimed_monitor().await;
        let mut desired_devices = hotplug.desired_devices.subscribe();
        let mut attachments = hotplug.attachments.subscribe();
        let mut retry_delay = MIN_RETRY_DELAY;
        loop {
            hotplug.vm.wait_for_state(|state| state.guest == GuestPhase::Ready && state.is_awake()).await;
            let is_desired = D::get_desired_devices(&desired_devices.borrow_and_update()).contains(&self.device);
            let result =
                if is_desired { self.attach_device(&monitor).await } else { self.detach_device(&monitor).await };
            let next_attempt_delay = match &result {
                Ok(()) if !is_desired => return self.slot,
                Ok(()) => {
                    retry_delay = MIN_RETRY_DELAY;
                    Duration::MAX
                }
                Err(_) => {
                    retry_delay = MAX_RETRY_DELAY.min(retry_delay * 5 / 4);
                    retry_delay
                }
            };
            self.report_result(if is_desired { Phase::Attaching } else { Phase::Detaching }, result);
            tokio::select! {
                // Wake even if the desired list was reverted: `assign_slots` has already changed the device's phase.
                _ = desired_devices.changed() => {}
                _ = attachments.changed() => retry_delay = MIN_RETRY_DELAY,
                () = sleep(next_attempt_delay) => {}
            }
        }
    }

    /// Records `result` in the device's entry, unless the entry is no longer in `phase`.
    pub fn report_result(&self, phase: Phase, result: Result<()>) {
        self.hotplug.vm.update_state(|state| {
            let mut entries = D::get_entries(state).iter_mut();
            let Some(entry) = entries.find(|entry| entry.slot == self.slot && entry.phase == phase) else { return };
            match result {
                Ok(()) => {
                    entry.phase = Phase::Ready;
                    entry.error = None;
                }
                Err(error) => entry.error = Some(truncate_middle(&format!("{error:#}"), MAX_ERROR_BYTES)),
            }
        });
    }

    async fn attach_device(&mut self, monitor: &Client) -> Result<()> {
        let hotplug = self.hotplug.clone();
        if self.is_plugged() {
            self.device.refresh_backend(&hotplug, monitor, &self.device_id).await?;
        } else {
            let add_backend_command = self.open_backend(monitor).await?;
            let _migration_blocker = hotplug.vm.block_migration().await;
            self.plug_device(monitor, add_backend_command).await?;
        }
        let is_configured = D::get_entries(&mut hotplug.vm.borrow_state().clone())
            .iter()
            .any(|entry| entry.slot == self.slot && entry.phase == Phase::Ready);
        if is_configured {
            return Ok(());
        }
        let _migration_blocker = hotplug.vm.block_migration().await;
        match hotplug.get_bellows_agent()? {
            Some(agent) => self.device.configure_in_guest(&hotplug, &self.device_id, &agent).await,
            None => Ok(()),
        }
    }

    pub async fn open_backend(&self, monitor: &Client) -> Result<QmpCommand> {
        self.device.open_backend(&self.hotplug, monitor, &self.device_id).await
    }

    /// Executes the command from [`Self::open_backend`], unless `has_backend` is set, and then `device_add`.
    pub async fn plug_device(&mut self, monitor: &Client, (command, arguments): QmpCommand) -> Result<()> {
        if !self.has_backend {
            monitor.execute_ignoring_reply(command, arguments).await?;
            self.has_backend = true;
        }
        let device_arguments = self.device.build_device_arguments(&self.hotplug, &self.device_id, self.slot);
        monitor.execute_ignoring_reply("device_add", device_arguments).await?;
        self.hotplug.lock_resources().plugged_ids.insert(self.device_id.clone());
        Ok(())
    }

    async fn detach_device(&mut self, monitor: &Client) -> Result<()> {
        let hotplug = self.hotplug.clone();
        let _migration_blocker = hotplug.vm.block_migration().await;
        if self.is_plugged() {
            self.device.release_in_guest(&hotplug, monitor, &self.device_id).await?;
            self.unplug_device(monitor).await?;
            let mut resources = hotplug.lock_resources();
            resources.plugged_ids.remove(&self.device_id);
            resources.migrated_ids.remove(&self.device_id);
        }
        if self.has_backend {
            let (command, arguments) = D::build_backend_removal(&self.device_id);
            monitor.execute_ignoring_reply(command, arguments).await?;
            self.has_backend = false;
        }
        self.device.close_backend(&hotplug, monitor, &self.device_id).await
    }

    async fn unplug_device(&self, monitor: &Client) -> Result<()> {
        let mut events = self.hotplug.vm.subscribe_to_events();
        match monitor.execute(&device_del { id: self.device_id.clone() }).await {
            Err(qmp::Error::Rejected { class, .. }) if class == "DeviceNotFound" => return Ok(()),
            result => result?,
        };
        let is_deletion_event = |event: qmp::Event| {
            event
                .parse()
                .is_some_and(|deleted_event: DEVICE_DELETED| deleted_event.device.as_ref() == Some(&self.device_id))
        };
        let deletion_event = async { while !events.recv().await.is_ok_and(is_deletion_event) {} };
        timeout(EJECT_TIMEOUT, deletion_event).await.ok().with_context(|| {
            format!(
                "device {}: no DEVICE_DELETED event within {} s of device_del",
                self.device_id,
                EJECT_TIMEOUT.as_secs()
            )
        })
    }

    fn is_plugged(&self) -> bool {
        self.hotplug.lock_resources().plugged_ids.contains(&self.device_id)
    }
}
