//! Subcommands that send a request to the runner's local socket.

use std::future::ready;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::{Exec, Freeze, State, Thaw};
use bellows_protocol::qmp::{Client, Event, Events};
use futures::{StreamExt, stream};
use tokio::net::UnixStream;

use crate::guest_agent::freeze::FREEZE_TIMEOUT;
use crate::hibernation::sessions::keep_guest_awake;
use crate::server::control::LOCAL_SOCKET;

#[derive(clap::Subcommand)]
pub enum LocalCommand {
    /// Runs a program in the guest, and exits with its exit code.
    Exec {
        /// The timeout, in seconds, after which the program is killed.
        #[arg(long = "timeout", value_name = "TIMEOUT", default_value_t = 10)]
        timeout_seconds: u32,
        #[arg(required = true)]
        command: Vec<String>,
    },
    /// Flushes the guest's file systems and blocks writes to them, for a consistent snapshot.
    Freeze {
        /// The timeout, in seconds, after which the file systems are thawed automatically.
        #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
    },
    /// Thaws the guest's file systems. Fails if the freeze has already ended by its timeout or by a reboot.
    Thaw,
    /// Waits until an incoming migration has completed.
    AwaitGuest,
}

pub(super) async fn connect_to_runner() -> Result<(Client, Events)> {
    let stream = UnixStream::connect(LOCAL_SOCKET).await;
    Ok(Client::for_runner(stream.with_context(|| format!("cannot connect to the runner's socket {LOCAL_SOCKET}"))?))
}

/// Prints the program's output, and returns its exit code.
pub(super) async fn execute_in_guest(runner_client: &Client, exec_command: Exec) -> Result<i32> {
    let exec_result = extend_timeout(runner_client, exec_command.get_reply_timeout()).execute(&exec_command).await?;
    print!("{}", exec_result.output);
    Ok(exec_result.code)
}

/// Returns a client that waits longer than the runner's own `timeout`, so that the runner's error is reported.
fn extend_timeout(runner_client: &Client, timeout: Duration) -> Client {
    runner_client.with_timeout(timeout + Duration::from_secs(1))
}

impl LocalCommand {
    /// Returns the exit code.
    pub async fn run(self) -> Result<i32> {
        let _session =
            if matches!(self, Self::Exec { .. } | Self::Freeze { .. }) { keep_guest_awake().await? } else { None };
        let (runner_client, events) = connect_to_runner().await?;
        // Unread events would close the connection during a long command.
        let events = matches!(self, Self::AwaitGuest).then_some(events);
        let build_client = |timeout| extend_timeout(&runner_client, timeout);
        match self {
            Self::Exec { timeout_seconds, command } => {
                return execute_in_guest(&runner_client, Exec { command, timeout_seconds }).await;
            }
            Self::Freeze { seconds } => drop(build_client(FREEZE_TIMEOUT * 2).execute(&Freeze { seconds }).await?),
            Self::Thaw => drop(build_client(FREEZE_TIMEOUT).execute(&Thaw {}).await?),
            Self::AwaitGuest => {
                let is_migration_complete =
                    |event: Event| ready(event.parse().is_some_and(|state: State| !state.is_awaiting_migration));
                ensure!(
                    stream::iter(events).flatten().any(is_migration_complete).await,
                    "the runner exited before the migration completed"
                );
            }
        }
        Ok(0)
    }
}
