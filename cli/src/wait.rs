//! Waits for a condition on an object, and prints progress meanwhile.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bellows_shared::vm::{VirtualMachine, VirtualMachineStatus};
use futures::StreamExt;
use jiff::SignedDuration;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watch_object};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

use crate::cluster::Cluster;
use crate::output;

/// Progress is printed only after this delay, so that short steps print nothing.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

/// The result of checking one version of an object.
pub enum WaitState {
    Done,
    /// Contains the progress message.
    Waiting(String),
}

/// Parses a duration such as `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration_text = if text == "0" { "0s" } else { text };
    let signed_duration: SignedDuration =
        duration_text.parse().with_context(|| format!("expected a duration such as 90s or 5m, but got {text:?}"))?;
    signed_duration.try_into().with_context(|| format!("the duration {text} must not be negative"))
}

/// One deadline for all steps of a command.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// A `timeout` of zero means no deadline.
    pub fn from_timeout(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero()))
    }

    pub async fn wait_for_expiry(self) {
        match self.0 {
            Some(instant) => sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }

    /// Calls `check_state` on each version of `object`, and returns the first for which it returns [`WaitState::Done`].
    pub async fn wait_for_object<K>(
        self,
        api: Api<K>,
        object: &K,
        mut check_state: impl FnMut(&K) -> Result<WaitState>,
    ) -> Result<K>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let object_name = object.name_any();
        let mut watch_events = pin!(watch_object(api, &object_name).default_backoff());
        let (mut last_progress, mut print_deadline) = (String::new(), Deadline(None));
        loop {
            let watch_event = tokio::select! {
                Some(watch_event) = watch_events.next() => watch_event,
                () = self.wait_for_expiry() => {
                    bail!("timed out; the request was not cancelled; last status: {last_progress}")
                }
                () = print_deadline.wait_for_expiry() => {
                    output::print_note(format!("{object_name}: {last_progress}"));
                    print_deadline = Deadline(None);
                    continue;
                }
            };
            let progress = match watch_event {
                Ok(Some(current_object)) if current_object.uid() == object.uid() => match check_state(&current_object)?
                {
                    WaitState::Done => return Ok(current_object),
                    WaitState::Waiting(progress) => progress,
                },
                Ok(_) => bail!("{object_name} was deleted"),
                Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
                    let is_auth_error = matches!(&error, kube::Error::Api(status) if matches!(status.code, 401 | 403));
                    let error = anyhow::Error::new(error).context(format!("cannot watch {object_name}"));
                    if is_auth_error {
                        return Err(error);
                    }
                    output::format_error_chain(&error)
                }
                Err(watcher::Error::WatchError(status)) if status.code == 403 => {
                    bail!("cannot watch {object_name}: {}", status.message)
                }
                Err(_) => continue,
            };
            if progress != last_progress && !progress.is_empty() {
                last_progress = progress;
                print_deadline = Deadline(print_deadline.0.or(Some(Instant::now() + PROGRESS_DELAY)));
            }
        }
    }

    /// Calls `check_state` on each status that the controller has written for the generation of `vm` or a later one.
    pub async fn wait_for_vm_status(
        self,
        cluster: &Cluster,
        vm: &VirtualMachine,
        mut check_state: impl FnMut(&VirtualMachine, &VirtualMachineStatus) -> Result<WaitState>,
    ) -> Result<VirtualMachine> {
        let is_current = |status: &&VirtualMachineStatus| status.desired_generation >= vm.metadata.generation;
        let check_state = |current_object: &VirtualMachine| match current_object.status.as_ref().filter(is_current) {
            Some(status) => check_state(current_object, status),
            None => Ok(WaitState::Waiting("waiting for the controller".into())),
        };
        self.wait_for_object(cluster.get_api(), vm, check_state).await
    }
}
