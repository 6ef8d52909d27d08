//! The QMP client of one connection, with access to its session's state.

use std::time::Duration;

use bellows_protocol::qmp::{self, Client};
use bellows_shared::run_config::RunConfig;
use tokio::sync::watch;
use tokio::time::Instant;

use super::session_state::SessionState;
use crate::model::{ConnectionState, RunnerReport};

pub(super) struct Machine<'a> {
    pub session: &'a SessionState,
    client: Client,
    /// Notified when an event indicates that the machine's state may have changed.
    pub state_changed: watch::Sender<()>,
}

/// An executor of QMP commands.
pub trait Qmp: Sync {
    fn execute<C: qapi::Command>(&self, command: &C) -> impl Future<Output = Result<C::Ok, qmp::Error>> + Send;
}

impl Qmp for Client {
    fn execute<C: qapi::Command>(&self, command: &C) -> impl Future<Output = Result<C::Ok, qmp::Error>> + Send {
        Client::execute(self, command)
    }
}

impl Qmp for Machine<'_> {
    fn execute<C: qapi::Command>(&self, command: &C) -> impl Future<Output = Result<C::Ok, qmp::Error>> + Send {
        self.session.context.metrics.qmp_command_count.inc();
        Box::pin(self.client.execute(command))
    }
}

impl<'a> Machine<'a> {
    pub fn new(session: &'a SessionState, client: Client) -> Self {
        Self { session, client, state_changed: watch::Sender::new(()) }
    }

    pub fn run_config(&self) -> &RunConfig {
        &self.session.run_config
    }

    /// Returns true if the guest has booted and is neither paused nor hibernated, which a resize requires.
    pub fn is_running(&self) -> bool {
        self.check_report(|report| report.is_booted && !report.is_paused && report.state.is_awake())
    }

    /// Returns the result of `predicate` for the runner's report, or false if there is no report yet.
    pub fn check_report(&self, predicate: impl FnOnce(&RunnerReport) -> bool) -> bool {
        self.session.connection_state.borrow().get_report().is_some_and(predicate)
    }

    /// Marks the connection as up, and replaces its report.
    pub fn report_connection_up(&self, report: RunnerReport) {
        self.session.connection_state.send_replace(ConnectionState::Up(Box::new(report)));
    }

    pub fn is_shrink_forced(&self) -> bool {
        self.session.desired_state.borrow().is_shrink_forced
    }

    pub fn update_report(&self, edit_report: impl FnOnce(&mut RunnerReport)) {
        let was_running = self.is_running();
        self.session.connection_state.send_if_modified(|connection_state| {
            let ConnectionState::Up(report) = connection_state else { return false };
            let previous_report = report.clone();
            edit_report(report);
            *report != previous_report
        });
        if self.is_running() && !was_running {
            self.state_changed.send_replace(());
        }
    }
}

/// Returns the polling interval for an operation that began at `start_time`: 5% of the elapsed time, from 4 to 100 ms.
pub(super) fn compute_poll_interval(start_time: Instant) -> Duration {
    (start_time.elapsed() / 20).clamp(Duration::from_millis(4), Duration::from_millis(100))
}
