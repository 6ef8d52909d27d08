//! The loops that reconcile a machine with the desired state, for the duration of one connection.
//!
//! vCPUs, memory, the CPU quota and pausing are reconciled concurrently, so that none blocks another. Thousands of
//! connections are idle at any time, so infrequent operations are boxed to keep the futures small.

use std::time::Duration;

use anyhow::{Result, bail};
use bellows_protocol::control::{ForceDetach, GuestPhase, QueryCpuQuota, QueryState, SetRootImageId, State};
use bellows_protocol::devices::SetAttachments;
use bellows_protocol::migration::SetMigration;
use bellows_protocol::qmp::{self, Event, Events};
use bellows_protocol::run_state::{Execution, QueryStatus};
use bellows_shared::size::{ByteSize, MilliCpu};
use futures::StreamExt;
use qapi::qmp::{cont, stop};
use tokio::time::{Instant, sleep, timeout};

use super::machine::{Machine, Qmp, compute_poll_interval};
use super::{cpu_hotplug, credentials, memory_hotplug};
use crate::model::{DesiredState, RunnerReport, is_quota_for_limit};
use crate::runtime::backoff::compute_exponential_delay;

/// The minimum time between two attempts to reconcile a field, because a guest can emit events at any rate.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(50);
/// How long the quota is polled at short intervals before the exponential backoff applies.
const QUOTA_POLL_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs until the connection fails.
pub(super) async fn run_connection(machine: &Machine<'_>, events: Events) -> Result<!> {
    let build_attachments_command = |state: &DesiredState| {
        (!state.attachments.is_empty()).then(|| SetAttachments { addresses: state.attachments.clone() })
    };
    let build_root_image_command = |state: &DesiredState| state.root_image_id.clone().map(|id| SetRootImageId { id });
    // QEMU may not reply until its disks are reattached or its root image ID is set, so these commands must not
    // wait for `query_state`.
    tokio::select! {
        result = run_control_loops(machine, events) => result,
        never = send_command_on_change(machine, build_attachments_command) => Ok(never),
        never = send_command_on_change(machine, build_root_image_command) => Ok(never),
    }
}

async fn run_control_loops(machine: &Machine<'_>, events: Events) -> Result<!> {
    let report = Box::pin(query_state(machine)).await?;
    machine.report_connection_up(report);
    let build_migration_command =
        |state: &DesiredState| state.migration.clone().map(|(id, command)| SetMigration { id, command });
    let build_force_detach_command = |state: &DesiredState| {
        let volume_names = state.forced_volume_names.clone();
        (!volume_names.is_empty()).then_some(ForceDetach { volume_names })
    };
    let get_desired_pause_state = |state: &DesiredState| state.migration.is_none().then_some(state.is_paused);
    let apply_pause_state = |should_pause| set_pause_state(machine, should_pause);
    let resize_vcpus = |vcpu_count| cpu_hotplug::resize_vcpus(machine, vcpu_count);
    let resize_memory = |(desired_size, _)| memory_hotplug::resize_memory(machine, desired_size);
    tokio::select! {
        never = send_command_on_change(machine, build_migration_command) => Ok(never),
        never = send_command_on_change(machine, |state| state.devices.clone()) => Ok(never),
        never = send_command_on_change(machine, |state| state.autoscaling) => Ok(never),
        never = send_command_on_change(machine, |state| state.hibernation.as_deref().cloned()) => Ok(never),
        never = send_command_on_change(machine, build_force_detach_command) => Ok(never),
        result = handle_events(machine, events) => result,
        result = credentials::run_certificate_renewal_loop(machine) => result,
        never = reconcile_field(machine, get_desired_pause_state, apply_pause_state) => Ok(never),
        never = reconcile_field(machine, |state| state.cpu_quota, |quota| wait_for_quota(machine, quota)) => Ok(never),
        never = reconcile_field(machine, |state| state.vcpu_count, resize_vcpus) => Ok(never),
        never = reconcile_field(machine, |state| (state.memory, state.is_shrink_forced), resize_memory) => Ok(never),
    }
}

async fn query_state(machine: &Machine<'_>) -> Result<RunnerReport, qmp::Error> {
    // QEMU starts only once its disks are ready. Until then, only the runner's own commands get a reply.
    let is_paused = loop {
        match query_is_paused(machine).await {
            Err(qmp::Error::TimedOut { .. })
                if let state @ State { guest: GuestPhase::Booting, .. } = machine.execute(&QueryState {}).await? =>
            {
                machine.report_connection_up(RunnerReport { state, ..RunnerReport::default() });
            }
            Err(qmp::Error::Rejected { .. })
                if let Some(report) = build_hibernated_report(machine.execute(&QueryState {}).await?) =>
            {
                return Ok(RunnerReport { cpu_quota: query_quota(machine).await?, ..report });
            }
            result => break result?,
        }
    };
    let state = machine.execute(&QueryState {}).await?;
    let (quota, vcpu_count, (memory, requested_memory)) = tokio::try_join!(
        query_quota(machine),
        cpu_hotplug::count_vcpus(machine, &state),
        memory_hotplug::query_memory_sizes(machine)
    )?;
    Ok(RunnerReport {
        is_booted: state.guest == GuestPhase::Ready,
        is_paused: is_paused || state.is_pause_requested,
        state,
        cpu_quota: quota,
        vcpu_count,
        memory,
        requested_memory,
        ..RunnerReport::default()
    })
}

/// Returns `None` if the guest is awake.
fn build_hibernated_report(state: State) -> Option<RunnerReport> {
    let saved_size = state.hibernation.as_ref().filter(|_| !state.is_awake())?.saved_size;
    Some(RunnerReport {
        is_booted: true,
        vcpu_count: state.online_cpus.unwrap_or(saved_size.plugged_vcpu_count),
        memory: ByteSize(saved_size.memory_bytes),
        requested_memory: ByteSize(saved_size.requested_memory_bytes),
        state,
        ..RunnerReport::default()
    })
}

async fn handle_events(machine: &Machine<'_>, mut events: Events) -> Result<!> {
    while let Some(event) = events.next().await {
        Box::pin(handle_event(machine, event)).await?;
    }
    bail!("the runner at {} closed the connection", machine.session.address)
}

async fn handle_event(machine: &Machine<'_>, event: Event) -> Result<()> {
    if let Some(state) = event.try_parse::<State>()? {
        // A change in demand does not affect the machine, so it must not cause QMP commands.
        let is_demand_change = machine.check_report(|report| {
            state.autoscaling != report.state.autoscaling
                && State { autoscaling: report.state.autoscaling, ..state.clone() } == report.state
        });
        if is_demand_change {
            machine.update_report(|report| report.state = state);
            return Ok(());
        }
        // Query the memory sizes first, so that the report never combines `is_booted` with pre-boot sizes.
        let is_booted = state.guest == GuestPhase::Ready;
        let was_booted = machine.check_report(|report| report.is_booted);
        let memory_sizes =
            if is_booted && !was_booted { Some(memory_hotplug::query_memory_sizes(machine).await?) } else { None };
        machine.update_report(|report| {
            report.vcpu_count = state.online_cpus.filter(|_| is_booted).unwrap_or(report.vcpu_count);
            report.is_booted = is_booted;
            report.state = state;
            if let Some((memory, requested_memory)) = memory_sizes {
                report.memory = memory;
                report.requested_memory = requested_memory;
            }
        });
    } else if !matches!(&*event.name, "STOP" | "RESUME" | "DEVICE_DELETED" | "MEMORY_DEVICE_SIZE_CHANGE") {
        return Ok(());
    }
    machine.state_changed.send_replace(());
    Ok(())
}

/// Reconciles the field of the desired state that `get_field` selects. `try_reconcile_value` returns true if it
/// reached the desired value. It must query the current state first, because an earlier command that timed out or was
/// cancelled may have taken effect.
async fn reconcile_field<T: Copy + PartialEq, F: Future<Output = bool>>(
    machine: &Machine<'_>,
    get_field: fn(&DesiredState) -> T,
    try_reconcile_value: impl Fn(T) -> F,
) -> ! {
    let mut desired_state = machine.session.desired_state.clone();
    let mut state_changed = machine.state_changed.subscribe();
    loop {
        let desired_value = get_field(&desired_state.borrow_and_update());
        let reconcile_loop = async {
            let mut failure_count = 0;
            loop {
                state_changed.mark_unchanged();
                if Box::pin(try_reconcile_value(desired_value)).await {
                    failure_count = 0;
                    state_changed.changed().await.ok();
                } else {
                    failure_count += 1;
                    let delay =
                        compute_exponential_delay(failure_count, Duration::from_millis(500), Duration::from_secs(30));
                    Box::pin(timeout(delay, state_changed.changed())).await.ok();
                }
                sleep(MIN_RECONCILE_INTERVAL).await;
            }
        };
        let value_change = async { desired_state.wait_for(|state| get_field(state) != desired_value).await.is_ok() };
        tokio::select! {
            () = reconcile_loop => {}
            has_value_changed = value_change => if !has_value_changed {
                std::future::pending().await
            },
        }
    }
}

/// Sends the result of `build_command` whenever it changes, and retries until the runner accepts it.
async fn send_command_on_change<C: qapi::Command + PartialEq>(
    machine: &Machine<'_>,
    build_command: impl Fn(&DesiredState) -> Option<C>,
) -> ! {
    let mut desired_state = machine.session.desired_state.clone();
    let mut sent_command: Option<Box<C>> = None;
    loop {
        let desired_command = build_command(&desired_state.borrow_and_update()).map(Box::new);
        if desired_command != sent_command {
            sent_command = desired_command;
            if let Some(command) = sent_command.as_deref() {
                let is_desired = || build_command(&machine.session.desired_state.borrow()).as_ref() == Some(command);
                if !Box::pin(execute_with_retries(machine, command, is_desired)).await {
                    sent_command = None;
                }
            }
        } else if desired_state.changed().await.is_err() {
            std::future::pending::<!>().await;
        }
    }
}

/// Returns true once the runner has accepted `command`, or false once `is_desired` returns false.
async fn execute_with_retries(
    machine: &Machine<'_>,
    command: &impl qapi::Command,
    is_desired: impl Fn() -> bool,
) -> bool {
    let mut failure_count = 0;
    while is_desired() {
        if machine.execute(command).await.is_ok() {
            return true;
        }
        failure_count += 1;
        sleep(compute_exponential_delay(failure_count, Duration::from_millis(100), Duration::from_secs(2))).await;
    }
    false
}

async fn query_is_paused(machine: &Machine<'_>) -> Result<bool, qmp::Error> {
    Ok(machine.execute(&QueryStatus {}).await?.status.classify_execution() == Execution::Paused)
}

async fn set_pause_state(machine: &Machine<'_>, should_pause: Option<bool>) -> bool {
    let Some(should_pause) = should_pause.filter(|_| machine.check_report(|report| report.state.is_awake())) else {
        return true;
    };
    let attempt = async {
        // QEMU's run state stays `io-error` when a guest that is blocked on a disk is paused.
        let is_pause_requested = machine.check_report(|report| report.state.is_pause_requested);
        match (is_pause_requested || query_is_paused(machine).await?, should_pause) {
            (false, true) => drop(machine.execute(&stop {}).await?),
            (true, false) => drop(machine.execute(&cont {}).await?),
            _ => {}
        }
        Ok::<_, qmp::Error>(())
    };
    attempt.await.inspect(|()| machine.update_report(|report| report.is_paused = should_pause)).is_ok()
}

async fn query_quota(machine: &Machine<'_>) -> Result<Option<MilliCpu>, qmp::Error> {
    Ok(machine.execute(&QueryCpuQuota {}).await?.map(MilliCpu))
}

/// Polls the quota, because a cgroup emits no event and the pod's status reports a new limit almost a second late.
async fn wait_for_quota(machine: &Machine<'_>, desired_quota: Option<MilliCpu>) -> bool {
    let start_time = Instant::now();
    while let Ok(quota) = query_quota(machine).await {
        machine.update_report(|report| report.cpu_quota = quota);
        if quota.zip(desired_quota).is_none_or(|(quota, desired_quota)| is_quota_for_limit(quota, desired_quota)) {
            return true;
        }
        if start_time.elapsed() > QUOTA_POLL_TIMEOUT {
            break;
        }
        sleep(compute_poll_interval(start_time)).await;
    }
    false
}
