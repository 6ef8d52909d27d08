//! Commands that both Bellows's agent and qemu-guest-agent implement.

use std::time::Duration;

use anyhow::{Result, ensure};
use bellows_protocol::agent::{MAX_EXEC_OUTPUT_BYTES, ShutDown};
use bellows_protocol::control::{Exec, ExecResult, Freeze, SetOnlineCpus, Thaw};
use qapi::qga::{guest_fsfreeze_freeze, guest_fsfreeze_thaw};

use super::{bellows_agent, qemu_ga};
use crate::images::StopSignal;
use crate::vm::{Agent, Vm};

const SHUTDOWN_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const CLOCK_CORRECTION_TIMEOUT: Duration = Duration::from_secs(3);

/// Brings `cpu_count` vCPUs online, now and at later boots. Returns how many are online.
pub async fn scale_cpus(vm: &Vm, cpu_count: u32) -> Result<u32> {
    ensure!(cpu_count > 0, "the online CPU count must be at least 1, but is {cpu_count}");
    let _migration_blocker = vm.try_block_migration()?;
    let agent = vm.get_responsive_agent()?;
    vm.set_desired_cpu_count(cpu_count);
    let online_count = set_online_cpus(agent, cpu_count).await?;
    // The guest may have begun to reboot in the meantime.
    vm.update_state(|state| state.online_cpus = state.online_cpus.and(Some(online_count)));
    Ok(online_count)
}

async fn set_online_cpus(agent: &Agent, cpu_count: u32) -> Result<u32> {
    match agent {
        Agent::Bellows(client) => Ok(client.execute(&SetOnlineCpus { count: cpu_count }).await?),
        Agent::QemuGa(client) => qemu_ga::set_online_cpus(client, cpu_count).await,
    }
}

/// Corrects the guest's clock, unless it runs no agent or the agent does not respond in time.
pub async fn correct_clock(vm: &Vm) {
    let correction = async {
        match vm.get_agent() {
            Some(Agent::Bellows(client)) => bellows_agent::correct_clock(client).await,
            Some(Agent::QemuGa(client)) if vm.is_agent_port_open() => qemu_ga::correct_clock(vm, client).await,
            _ => false,
        }
    };
    let _ = tokio::time::timeout(CLOCK_CORRECTION_TIMEOUT, correction).await;
}

pub async fn execute_program(agent: &Agent, exec_command: &Exec) -> Result<ExecResult> {
    let mut exec_result = match agent {
        Agent::Bellows(client) => client.with_timeout(exec_command.get_reply_timeout()).execute(exec_command).await?,
        Agent::QemuGa(client) => qemu_ga::execute_program(client, exec_command).await?,
    };
    exec_result.output.truncate(exec_result.output.floor_char_boundary(MAX_EXEC_OUTPUT_BYTES));
    Ok(exec_result)
}

/// Bellows's agent thaws the file systems automatically after `thaw_after_seconds`. `timeout` limits the command.
pub async fn freeze_file_systems(agent: &Agent, thaw_after_seconds: u32, timeout: Duration) -> Result<()> {
    match agent {
        Agent::Bellows(client) => {
            client.with_timeout(timeout).execute(&Freeze { seconds: thaw_after_seconds }).await?;
        }
        Agent::QemuGa(client) => drop(client.with_timeout(timeout).execute(&guest_fsfreeze_freeze {}).await?),
    }
    Ok(())
}

pub async fn thaw_file_systems(agent: &Agent) -> Result<()> {
    match agent {
        Agent::Bellows(client) => drop(client.execute(&Thaw {}).await?),
        Agent::QemuGa(client) => drop(client.execute(&guest_fsfreeze_thaw {}).await?),
    }
    Ok(())
}

/// Returns whether the agent has accepted the request. If not, only the ACPI power button shuts the guest down.
pub async fn request_shutdown(agent: &Agent, stop_signal: &StopSignal) -> bool {
    match agent {
        Agent::Bellows(client) => {
            let command = ShutDown { stop_signal: stop_signal.wait_for_signal_number().await };
            client.with_timeout(SHUTDOWN_REQUEST_TIMEOUT).execute(&command).await.is_ok()
        }
        Agent::QemuGa(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use bellows_protocol::qmp::Client;
    use bellows_protocol::qmp::wire::{self, ErrorReply, Request};
    use bellows_protocol::text::MAX_ERROR_BYTES;
    use serde_json::json;
    use tokio::io::BufReader;

    use super::*;

    #[tokio::test]
    async fn long_output_and_long_errors_from_the_guest_are_truncated() {
        let long_text = "x".repeat(500_000);
        let replies =
            [Ok(json!({ "code": 0, "output": long_text })), Err(ErrorReply::new(&long_text)), Ok(json!(long_text))];
        let (runner_stream, guest_stream) = tokio::io::duplex(4096);
        tokio::spawn(async move {
            let mut guest_stream = BufReader::new(guest_stream);
            for reply in replies {
                let line = wire::read_line(&mut guest_stream).await.unwrap().unwrap();
                let request: Request = serde_json::from_slice(&line).unwrap();
                wire::write_line(&mut guest_stream, &request.build_reply(reply)).await.unwrap();
            }
            std::future::pending::<()>().await;
        });
        let agent = Agent::Bellows(Client::new(runner_stream).0);

        let exec_command = Exec { command: vec!["true".into()], timeout_seconds: 10 };
        assert_eq!(execute_program(&agent, &exec_command).await.unwrap().output.len(), MAX_EXEC_OUTPUT_BYTES);
        for error in [thaw_file_systems(&agent).await.unwrap_err(), set_online_cpus(&agent, 1).await.unwrap_err()] {
            let message = format!("{error:#}");
            assert!(
                message.contains("xxx") && message.len() <= 2 * MAX_ERROR_BYTES,
                "unexpected error message: {message}"
            );
        }
    }
}
