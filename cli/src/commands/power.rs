//! `start`, `stop`, `restart`, `pause`, `unpause`, `hibernate` and `wake`.

use anyhow::{Result, bail};
use bellows_shared::operation::Action;
use bellows_shared::vm::{PrintableStatus, RunStrategy, SHUTDOWN_TIMED_OUT, VirtualMachineStatus, condition};
use serde_json::{Value, json};

use crate::change::{Change, Targets};
use crate::cluster::Cluster;
use crate::progress::format_progress;
use crate::wait::WaitState;

#[derive(clap::Args)]
pub struct Shutdown {
    #[command(flatten)]
    targets: Targets,
    /// Powers off immediately, without waiting for the guest to shut down
    #[arg(long)]
    force: bool,
    /// The shutdown grace period in seconds, overriding the VM's
    #[arg(long = "grace-period", value_name = "SECONDS", conflicts_with = "force")]
    grace_period_seconds: Option<u32>,
}

pub async fn start_vm(change: &mut Change<'_>) -> Result<String> {
    let status = change.get_status();
    let (has_pod, was_ready) = (status.pod_name.is_some(), status.ready == Some(true));
    match change.vm.spec.get_run_strategy() {
        RunStrategy::Halted => set_run_strategy(change, RunStrategy::Always).await?,
        RunStrategy::Always if was_ready => return Ok("is already running".into()),
        RunStrategy::Always => {}
        RunStrategy::Once if has_pod || status.printable_status != Some(PrintableStatus::Stopped) => {}
        strategy => {
            if strategy == RunStrategy::Once {
                set_run_strategy(change, RunStrategy::Manual).await?;
            }
            change.run_operation("start", json!({ "action": Action::Start })).await?;
        }
    }
    wait_until_ready(change).await?;
    Ok("started".into())
}

impl Shutdown {
    pub async fn stop_vms(&self, cluster: &Cluster) -> Result<i32> {
        let stop_vm = async |change: &mut Change| {
            let pod_name = change.get_status().pod_name;
            if change.vm.spec.get_run_strategy() == RunStrategy::Always {
                set_run_strategy(change, RunStrategy::Halted).await?;
            }
            if change.vm.spec.get_run_strategy() != RunStrategy::Halted
                || self.force
                || self.grace_period_seconds.is_some()
            {
                change.run_operation("stop", self.build_operation_spec(Action::Stop)).await?;
            }
            let check_stopped = |_: &_, status: &VirtualMachineStatus| {
                Ok(if status.pod_name.is_none() {
                    WaitState::Done
                } else {
                    WaitState::Waiting(format_progress(status))
                })
            };
            change.wait_until(check_stopped).await?;
            Ok(describe_outcome(change, pod_name, "stopped"))
        };
        self.targets.apply_to_selected_vms(cluster, stop_vm).await
    }

    pub async fn restart_vms(&self, cluster: &Cluster) -> Result<i32> {
        let restart_vm = async |change: &mut Change| {
            if let strategy @ (RunStrategy::Once | RunStrategy::Halted) = change.vm.spec.get_run_strategy() {
                bail!("a VM whose run strategy is {strategy:?} cannot restart; use `stop` and `start`");
            }
            let pod_name = change.get_status().pod_name;
            change.run_operation("restart", self.build_operation_spec(Action::Restart)).await?;
            wait_until_ready(change).await?;
            Ok(describe_outcome(change, pod_name, "restarted"))
        };
        self.targets.apply_to_selected_vms(cluster, restart_vm).await
    }

    fn build_operation_spec(&self, action: Action) -> Value {
        json!({
            "action": action,
            "force": self.force.then_some(true),
            "gracePeriodSeconds": self.grace_period_seconds,
        })
    }
}

/// Returns `outcome`, qualified if the guest in `pod_name` was killed at the end of its grace period.
fn describe_outcome(change: &Change, pod_name: Option<String>, outcome: &str) -> String {
    let exit = change.get_status().last_exit.filter(|exit| Some(&exit.pod_name) == pod_name.as_ref());
    let Some(exit) = exit.filter(|exit| exit.reason == SHUTDOWN_TIMED_OUT) else { return outcome.into() };
    change.print_note(format!("warning: {}", exit.message));
    format!("{outcome} (killed: {SHUTDOWN_TIMED_OUT})")
}

pub async fn set_paused(change: &mut Change<'_>, should_pause: bool) -> Result<String> {
    change.patch_spec(json!({ "paused": should_pause.then_some(true) })).await?;
    if should_pause && change.get_status().printable_status == Some(PrintableStatus::Stopped) {
        change.print_note("the VM is not running, and will start paused");
    }
    change
        .wait_until(|_, status| {
            let is_done = status.is_condition_true(condition::PAUSED) == should_pause || status.pod_name.is_none();
            Ok(if is_done { WaitState::Done } else { WaitState::Waiting(format_progress(status)) })
        })
        .await?;
    Ok(if should_pause { "paused" } else { "unpaused" }.into())
}

pub async fn hibernate_vm(change: &mut Change<'_>) -> Result<String> {
    change.run_operation("hibernate", json!({ "action": Action::Hibernate })).await?;
    Ok("hibernated".into())
}

pub async fn wake_vm(change: &mut Change<'_>) -> Result<String> {
    change.run_operation("wake", json!({ "action": Action::Wake })).await?;
    Ok("is awake".into())
}

async fn set_run_strategy(change: &mut Change<'_>, strategy: RunStrategy) -> Result<()> {
    let previous_strategy = change.vm.spec.get_run_strategy();
    change.patch_spec(json!({ "runStrategy": strategy })).await?;
    change.print_note(format!(
        "spec.runStrategy changes to {strategy:?}, because {previous_strategy:?} does not allow this operation"
    ));
    Ok(())
}

/// Waits until the VM is ready, is paused as its spec requests, or has exited successfully.
pub async fn wait_until_ready(change: &mut Change<'_>) -> Result<()> {
    let previous_exit = change.get_status().last_exit;
    change
        .wait_until(|vm, status| {
            let is_stopped = status.printable_status == Some(PrintableStatus::Stopped);
            let exit = status.last_exit.as_ref().filter(|exit| is_stopped || previous_exit.as_ref() != Some(exit));
            match exit {
                _ if status.ready == Some(true) => Ok(WaitState::Done),
                _ if vm.spec.is_paused() && status.is_condition_true(condition::PAUSED) => Ok(WaitState::Done),
                _ if vm.spec.get_run_strategy() == RunStrategy::Halted => {
                    bail!("spec.runStrategy was changed to Halted")
                }
                Some(exit) if exit.failed => bail!("{}: {}", exit.reason, exit.message),
                Some(exit) if is_stopped || exit.reason == "PoweredOff" => Ok(WaitState::Done),
                _ => Ok(WaitState::Waiting(format_progress(status))),
            }
        })
        .await
}
