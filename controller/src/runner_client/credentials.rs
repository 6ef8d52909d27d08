//! Renews a runner's TLS credentials, both in its Secret and over the control connection.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_certs::{Authority, Credentials, sleep_until};
use bellows_protocol::control::RenewCredentials;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::warn;

use super::machine::{Machine, Qmp};
use super::session_state::SessionState;
use crate::runtime::backoff::compute_exponential_delay;
use crate::services::vm_secrets::{compute_renewal_time, issue_runner_credentials};

const RENEWAL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(300);

/// A new leader and a CA rotation each read the Secret of every VM. Without a limit, those requests accumulate in a slow
/// API server until the Lease cannot be renewed.
static RENEWAL_PERMITS: Semaphore = Semaphore::const_new(4);

/// Renews the Secret according to the expiry of the certificate in it, even while the runner is disconnected.
/// Attachment pods and migration targets start with that certificate.
pub(super) async fn run_secret_renewal_loop(session: &SessionState, known_credentials: Option<Arc<Credentials>>) -> ! {
    let mut authority_receiver = session.context.authority.clone();
    let get_renewal_time = |credentials: &Credentials| {
        compute_renewal_time(&session.context.authority.borrow(), &session.run_config, credentials)
    };
    let mut renewal_time =
        known_credentials.map_or(Timestamp::UNIX_EPOCH, |credentials| get_renewal_time(&credentials));
    let mut failure_count = 0;
    loop {
        tokio::select! {
            () = sleep_until(renewal_time) => {}
            Ok(()) = authority_receiver.changed() => {}
        }
        let renewal = Box::pin(async {
            let _permit = RENEWAL_PERMITS.acquire().await;
            renew_secret(session).await.map(|credentials| get_renewal_time(&credentials))
        });
        let next_renewal_time = renewal.await;
        failure_count = if next_renewal_time.is_some() { 0 } else { failure_count + 1 };
        let retry_delay = compute_exponential_delay(failure_count, Duration::from_secs(1), MAX_RENEWAL_RETRY_DELAY);
        renewal_time = next_renewal_time.unwrap_or(Timestamp::now() + retry_delay);
    }
}

/// Returns the Secret's resulting credentials, or `None` after logging a failure.
pub(super) async fn renew_secret(session: &SessionState) -> Option<Credentials> {
    let renewal =
        timeout(RENEWAL_TIMEOUT, Box::pin(session.context.secrets.renew_runner_secret_if_due(&session.run_config)));
    let renewal_result =
        renewal.await.with_context(|| format!("Secret renewal timed out after {RENEWAL_TIMEOUT:?}")).flatten();
    let vm_name = &session.run_config.name;
    renewal_result.inspect_err(|error| warn!("cannot renew the runner Secret of VM {vm_name}: {error:#}")).ok()
}

/// Sends a new certificate at the start of every connection, because the runner's current one is unknown, and again
/// at each renewal time or CA change.
pub(super) async fn run_certificate_renewal_loop(machine: &Machine<'_>) -> Result<!> {
    let mut authority_receiver = machine.session.context.authority.clone();
    loop {
        let authority = authority_receiver.borrow_and_update().clone();
        let renewal_time = Box::pin(send_credentials(machine, &authority)).await?;
        tokio::select! {
            () = sleep_until(renewal_time) => {}
            change_result = authority_receiver.changed() => change_result?,
        }
    }
}

/// Returns the renewal time of the credentials that were sent.
async fn send_credentials(machine: &Machine<'_>, authority: &Authority) -> Result<Timestamp> {
    let credentials = issue_runner_credentials(authority, machine.run_config())?;
    let renewal_time = compute_renewal_time(authority, machine.run_config(), &credentials);
    let Credentials { certificate, key, trust_bundle } = credentials;
    machine.execute(&RenewCredentials { certificate, key, trust_bundle }).await?;
    Ok(renewal_time)
}
