//! Runs programs with the workload's user, environment and working directory.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bellows_protocol::agent::{MAX_EXEC_OUTPUT_BYTES, ProcessContext};
use bellows_protocol::control::{Exec, ExecResult};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use crate::{oom, throttle};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn build_command(command_line: &[String], context: &ProcessContext) -> Result<Command> {
    let (program_name, arguments) = command_line.split_first().context("the command is empty")?;
    let mut command = Command::new(program_name);
    command.args(arguments).env_clear().env("PATH", DEFAULT_PATH).env("HOME", "/root").envs(&context.env);
    command.current_dir(context.working_directory.as_deref().unwrap_or("/"));
    let (uid, gid) = (Uid::from_raw(context.uid), Gid::from_raw(context.gid));
    let groups: Vec<_> = context.groups.iter().copied().map(Gid::from_raw).collect();
    oom::reset_oom_score(&mut command);
    throttle::join_workload_cgroup(&mut command);
    // SAFETY: the closure makes only system calls, which are safe after a fork.
    unsafe { command.pre_exec(move || Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?)) };
    Ok(command)
}

/// Returns the exit code as a shell reports it: 128 plus the signal number for a killed process.
pub fn get_exit_code(exit_status: ExitStatus) -> i32 {
    exit_status.code().unwrap_or_else(|| 128 + exit_status.signal().unwrap_or_default())
}

pub fn run_command(exec_request: Exec, context: &ProcessContext) -> Result<ExecResult> {
    let deadline = Instant::now() + Duration::from_secs(exec_request.timeout_seconds.into());
    let (mut output_reader, output_writer) = io::pipe()?;
    let mut child = build_command(&exec_request.command, context)?
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(output_writer.try_clone()?)
        .stderr(output_writer)
        .spawn()
        .with_context(|| format!("cannot run {:?}", exec_request.command[0]))?;

    let (mut output, mut chunk) = (Vec::new(), [0; MAX_EXEC_OUTPUT_BYTES]);
    while let Some(remaining_time) = deadline.checked_duration_since(Instant::now())
        && poll(
            &mut [PollFd::new(output_reader.as_fd(), PollFlags::POLLIN)],
            nix::poll::PollTimeout::try_from(remaining_time)?,
        )? > 0
        && let byte_count @ 1.. = output_reader.read(&mut chunk)?
    {
        output.extend(chunk[..byte_count].iter().take(MAX_EXEC_OUTPUT_BYTES - output.len()));
    }
    // A program may close its output before it exits, so keep polling until the deadline.
    while child.try_wait()?.is_none() {
        if Instant::now() >= deadline {
            killpg(Pid::from_raw(child.id().try_into()?), Signal::SIGKILL)?;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(ExecResult { code: get_exit_code(child.wait()?), output: String::from_utf8_lossy(&output).into() })
}
