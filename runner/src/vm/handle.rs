//! The handle through which the runner's tasks observe the VM and send requests to its state machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bellows_protocol::Exit;
use bellows_protocol::autoscaling::{AutoscalingState, SetAutoscaling};
use bellows_protocol::control::{GuestPhase, State};
use bellows_protocol::hibernation::{HibernationState, SetHibernation};
use bellows_protocol::qmp::{Client, Event};
use bellows_shared::run_config::RunConfig;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, SetOnce, broadcast, watch};

use super::state::{LifecycleState, Rejection, Request};
use super::state_machine::{Response, StateMachine, StateMachineClient};
use crate::machine::{Launcher, MigrationProperties};
use crate::network::ssh;

/// How often QEMU is polled about an operation in progress, if it emits no event.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const EVENT_QUEUE_LENGTH: usize = 128;

/// The connection to the guest's agent.
#[derive(Clone)]
pub enum Agent {
    /// Bellows's agent, from the initramfs.
    Bellows(Client),
    /// qemu-guest-agent, which a guest that boots through firmware may not have installed.
    QemuGa(Client),
}

pub struct Vm {
    state_machine: StateMachineClient,
    /// The state that is reported to control clients.
    reported_state: watch::Sender<State>,
    /// Mutual exclusion between a migration and other operations. A migration or a hibernation holds the write lock in
    /// each of its [`LifecycleState`]s. An operation that changes or resumes the machine holds a read lock.
    migration_lock: Arc<RwLock<()>>,
    /// Whether the vCPUs execute.
    is_running: watch::Sender<bool>,
    /// Whether a process in the guest has the agent's virtio-serial port open.
    is_agent_port_open: watch::Sender<bool>,
    /// The SSH port of a guest that Bellows's agent set up.
    ssh_port: watch::Sender<Option<u16>>,
    qemu_events: broadcast::Sender<Event>,
    launcher: SetOnce<Launcher>,
    monitor: SetOnce<Client>,
    agent: SetOnce<Agent>,
    migration_properties: SetOnce<MigrationProperties>,
    requested_exit: SetOnce<Exit>,
    /// The number of vCPUs that the next boot brings online.
    desired_cpu_count: AtomicU32,
    max_cpu_count: u32,
    is_emulated: bool,
}

/// Construction, requests and the migration lock.
impl Vm {
    /// Requests are processed once [`StateMachine::serve_requests`] runs.
    pub fn new(run_config: &RunConfig) -> (Arc<Self>, StateMachine) {
        let max_memory_bytes = run_config.spec.autoscaling.map(|_| run_config.size.memory.max.0);
        let autoscaling = Some(AutoscalingState {
            settings: SetAutoscaling { max_memory_bytes, is_resize_suspended: false },
            demand: None,
        });
        let hibernation = run_config.spec.hibernation.map(|settings| {
            let settings = SetHibernation {
                idle_timeout_seconds: settings.idle_timeout_seconds.map(i32::unsigned_abs),
                wakes_on_connection: settings.wake_on_connection,
                ..SetHibernation::default()
            };
            Box::new(HibernationState { settings, ..HibernationState::default() })
        });
        let reported_state = watch::Sender::new(State { boot_count: 1, autoscaling, hibernation, ..State::default() });
        let initial_state =
            if run_config.is_migration_target { LifecycleState::Incoming } else { LifecycleState::Starting };
        let (state_machine, client) = StateMachine::new(initial_state, reported_state.clone());
        let vm = Self {
            state_machine: client,
            reported_state,
            migration_lock: Arc::default(),
            is_running: watch::Sender::new(false),
            is_agent_port_open: watch::Sender::new(false),
            ssh_port: watch::Sender::new(None),
            qemu_events: broadcast::Sender::new(EVENT_QUEUE_LENGTH),
            launcher: SetOnce::new(),
            monitor: SetOnce::new(),
            agent: SetOnce::new(),
            migration_properties: SetOnce::new(),
            requested_exit: SetOnce::new(),
            desired_cpu_count: run_config.size.cpus.used.to_vcpus().into(),
            max_cpu_count: run_config.size.cpus.max.to_vcpus(),
            is_emulated: run_config.is_emulated,
        };
        (Arc::new(vm), state_machine)
    }

    /// Sends `request` to the state machine. The caller must hold the migration lock, except for [`Request::Start`].
    pub async fn send_request(&self, request: Request) -> Response {
        self.state_machine.send_request(request).await
    }

    /// Like [`Self::send_request`], for callers that handle a rejection and a QMP error identically.
    pub async fn execute_request(&self, request: Request) -> Result<()> {
        Ok(self.send_request(request).await??)
    }

    /// False on a migration target until it accepts [`Request::TakeOver`].
    pub fn may_have_run(&self) -> bool {
        self.state_machine.get_state() != LifecycleState::Incoming
    }

    /// Blocks migrations until the guard is dropped. Fails if one is in progress or waits for the lock.
    pub fn try_block_migration(&self) -> Result<OwnedRwLockReadGuard<()>, Rejection> {
        let rejection = if self.is_awake() { Rejection::Migrating } else { Rejection::Hibernated };
        self.migration_lock.clone().try_read_owned().map_err(|_| rejection)
    }

    /// Like [`Self::try_block_migration`], but waits. It never returns on a source whose guest has migrated.
    pub async fn block_migration(&self) -> OwnedRwLockReadGuard<()> {
        self.migration_lock.clone().read_owned().await
    }

    /// Waits until no operation blocks a migration, and blocks new operations.
    pub async fn lock_for_migration(&self) -> OwnedRwLockWriteGuard<()> {
        self.migration_lock.clone().write_owned().await
    }

    pub fn try_lock_for_migration(&self) -> Result<OwnedRwLockWriteGuard<()>> {
        Ok(self.migration_lock.clone().try_write_owned()?)
    }

    /// Makes the supervisor terminate the VM. Only the first call has an effect.
    pub fn request_exit(&self, exit: Exit) {
        let _ = self.requested_exit.set(exit);
    }

    pub async fn wait_for_exit_request(&self) -> Exit {
        self.requested_exit.wait().await.clone()
    }
}

/// The state that is reported to control clients.
impl Vm {
    pub fn borrow_state(&self) -> watch::Ref<'_, State> {
        self.reported_state.borrow()
    }

    pub fn subscribe_to_state(&self) -> watch::Receiver<State> {
        self.reported_state.subscribe()
    }

    /// Notifies subscribers only if `modify_state` changes the state.
    pub fn update_state(&self, modify_state: impl FnOnce(&mut State)) {
        self.reported_state.send_if_modified(|state| {
            let previous_state = state.clone();
            modify_state(state);
            // The guest reports `online_cpus`, so it is untrusted.
            state.online_cpus = state.online_cpus.map(|cpu_count| cpu_count.clamp(1, self.max_cpu_count));
            *state != previous_state
        });
    }

    pub async fn wait_for_state(&self, predicate: impl FnMut(&State) -> bool) {
        let _ = self.subscribe_to_state().wait_for(predicate).await;
    }

    /// Returns when the guest begins its next boot.
    pub async fn wait_for_reboot(&self) {
        let boot_count = self.borrow_state().boot_count;
        self.wait_for_state(|state| state.boot_count != boot_count).await;
    }

    pub fn is_awake(&self) -> bool {
        self.borrow_state().is_awake()
    }

    pub fn is_ready(&self) -> bool {
        self.borrow_state().guest == GuestPhase::Ready
    }
}

/// QEMU's monitor and events.
impl Vm {
    /// Unblocks the tasks that wait for QEMU, once the machine is fully set up.
    pub fn publish_machine(
        &self,
        launcher: Launcher,
        monitor: Client,
        agent: Agent,
        migration_properties: MigrationProperties,
    ) {
        let _ = self.launcher.set(launcher);
        let _ = self.monitor.set(monitor);
        let _ = self.agent.set(agent);
        let _ = self.migration_properties.set(migration_properties);
    }

    /// Waits until QEMU has started. The returned client has the default command timeout.
    pub async fn wait_for_monitor(&self) -> &Client {
        self.monitor.wait().await
    }

    /// Like [`Self::wait_for_monitor`], but without a command timeout, so that the outcome of each command is known.
    pub async fn wait_for_untimed_monitor(&self) -> Client {
        self.wait_for_monitor().await.with_timeout(Duration::MAX)
    }

    pub async fn wait_for_launcher(&self) -> &Launcher {
        self.launcher.wait().await
    }

    pub async fn wait_for_migration_properties(&self) -> &MigrationProperties {
        self.migration_properties.wait().await
    }

    pub fn publish_event(&self, event: Event) {
        let _ = self.qemu_events.send(event);
    }

    pub fn subscribe_to_events(&self) -> broadcast::Receiver<Event> {
        self.qemu_events.subscribe()
    }

    /// The future completes at QEMU's first event after this call, or after [`POLL_INTERVAL`].
    pub fn wait_for_next_poll(&self) -> impl Future<Output = ()> + use<> {
        let mut events = self.subscribe_to_events();
        async move { drop(tokio::time::timeout(POLL_INTERVAL, events.recv()).await) }
    }

    /// Calls `poll_value` after each QEMU event, and at least once per [`POLL_INTERVAL`], until it returns a value
    /// or fails.
    pub async fn poll_until<T, F: Future<Output = Result<Option<T>>>>(&self, poll_value: impl Fn() -> F) -> Result<T> {
        loop {
            let next_poll = self.wait_for_next_poll();
            match poll_value().await? {
                Some(value) => return Ok(value),
                None => next_poll.await,
            }
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.is_emulated
    }
}

/// The vCPUs.
impl Vm {
    pub fn is_running(&self) -> bool {
        *self.is_running.borrow()
    }

    /// Records QEMU's run state. It sends no command.
    pub fn record_run_state(&self, is_running: bool) {
        self.is_running.send_replace(is_running);
    }

    pub fn subscribe_to_run_state(&self) -> watch::Receiver<bool> {
        self.is_running.subscribe()
    }

    pub async fn wait_until_running(&self) {
        let _ = self.subscribe_to_run_state().wait_for(|is_running| *is_running).await;
    }

    /// Sleeps for `duration_seconds`, excluding the time in which the guest is paused.
    pub async fn sleep_while_running(&self, duration_seconds: u32) {
        for _ in 0..duration_seconds {
            self.wait_until_running().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn get_desired_cpu_count(&self) -> u32 {
        self.desired_cpu_count.load(Ordering::Relaxed)
    }

    pub fn set_desired_cpu_count(&self, cpu_count: u32) {
        self.desired_cpu_count.store(cpu_count, Ordering::Relaxed);
    }

    pub fn get_max_cpu_count(&self) -> u32 {
        self.max_cpu_count
    }
}

/// Connections to the guest.
impl Vm {
    /// Returns `None` until QEMU has started.
    pub fn get_agent(&self) -> Option<&Agent> {
        self.agent.get()
    }

    /// Fails unless the agent can execute a command now. Otherwise the command would stay in the virtio-serial port,
    /// and be executed when it is stale.
    pub fn get_responsive_agent(&self) -> Result<&Agent> {
        ensure!(self.is_ready(), "the guest is booting");
        ensure!(self.is_running(), "the guest is paused");
        self.get_agent().filter(|_| self.borrow_state().online_cpus.is_some()).context("the guest runs no agent")
    }

    pub fn is_firmware_boot(&self) -> bool {
        matches!(self.get_agent(), Some(Agent::QemuGa(_)))
    }

    pub fn is_agent_port_open(&self) -> bool {
        *self.is_agent_port_open.borrow()
    }

    pub fn record_agent_port_state(&self, is_open: bool) {
        self.is_agent_port_open.send_if_modified(|was_open| std::mem::replace(was_open, is_open) != is_open);
    }

    pub fn subscribe_to_agent_port(&self) -> watch::Receiver<bool> {
        self.is_agent_port_open.subscribe()
    }

    pub fn get_ssh_port(&self) -> Option<u16> {
        *self.ssh_port.borrow()
    }

    /// Also writes `port` to the pod's SSH client configuration.
    pub fn set_ssh_port(&self, port: u16) -> Result<()> {
        self.ssh_port.send_replace(Some(port));
        ssh::write_client_config(port)
    }
}
