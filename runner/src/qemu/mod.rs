//! The QEMU process, its command line and its block layer.

pub mod block;
pub mod command_line;
pub mod description;
pub mod devices;
pub mod nbd;
pub mod socket;

use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bellows_protocol::machine::QueryHotplugMemory;
use bellows_protocol::qmp::{self, Client, Events};
use bellows_protocol::run_state::{QueryStatus, RunState};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use qapi::qmp::{qmp_capabilities, query_cpus_fast};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use self::description::MachineSize;
use self::socket::QemuSocket;

pub const QEMU_PATH: &str = "/usr/bin/qemu-system-x86_64";
pub const SOCKET_DIRECTORY: &str = "/vm/run";
/// The file names of the sockets that QEMU connects to at startup.
pub const QMP_SOCKET: &str = "qmp.sock";
pub const AGENT_SOCKET: &str = "agent.sock";
/// QEMU's user and group, as in KubeVirt.
pub const QEMU_USER_ID: u32 = 107;
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A longer line of stderr is split.
const MAX_LINE_BYTES: u64 = 1 << 14;
const STDERR_TAIL_LINES: usize = 4;

pub struct Qemu {
    process: Child,
    stderr_tail: JoinHandle<String>,
}

/// A QMP connection to QEMU, or to an agent in the guest.
pub type Connection = (Client, Events);

pub fn create_socket_directory() -> Result<()> {
    fs::create_dir_all(SOCKET_DIRECTORY)?;
    fs::set_permissions(SOCKET_DIRECTORY, Permissions::from_mode(0o700))?;
    chown_to_qemu(SOCKET_DIRECTORY)?;
    Ok(())
}

pub fn get_socket_path(socket_name: &str) -> PathBuf {
    Path::new(SOCKET_DIRECTORY).join(format!("{socket_name}.sock"))
}

/// Binds a socket at `path` that QEMU may connect to, replacing any existing file.
pub fn bind_socket(path: &Path) -> Result<UnixListener> {
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    chown_to_qemu(path)?;
    Ok(listener)
}

/// Changes the owner of `path` to QEMU's user. A symlink is not followed, as QEMU may have created it.
pub fn chown_to_qemu(path: impl Into<PathBuf>) -> Result<PathBuf> {
    let path = path.into();
    lchown(&path, Some(QEMU_USER_ID), Some(QEMU_USER_ID))
        .with_context(|| format!("cannot chown {} to QEMU's user", path.display()))?;
    Ok(path)
}

pub fn fchown_to_qemu(file: &File) -> std::io::Result<()> {
    fchown(file, Some(QEMU_USER_ID), Some(QEMU_USER_ID))
}

pub async fn query_run_state(monitor: &Client) -> Result<RunState, qmp::Error> {
    Ok(monitor.execute(&QueryStatus {}).await?.status)
}

pub async fn query_vcpu_thread_ids(monitor: &Client) -> Result<Vec<Pid>> {
    let vcpus = serde_json::json!(monitor.execute(&query_cpus_fast {}).await?);
    let get_thread_id = |vcpu: &serde_json::Value| Some(Pid::from_raw(vcpu["thread-id"].as_i64()?.try_into().ok()?));
    let thread_ids = vcpus.as_array().and_then(|vcpus| vcpus.iter().map(get_thread_id).collect());
    thread_ids.context("the reply to query-cpus-fast lacks a thread-id")
}

/// Returns the plugged and the requested memory in bytes, both including the boot memory.
pub async fn query_memory_sizes(monitor: &Client, size: MachineSize) -> Result<[u64; 2]> {
    if size.min_memory_bytes == size.max_memory_bytes {
        return Ok([size.min_memory_bytes; 2]);
    }
    let hotplug_sizes = tokio::try_join!(
        monitor.execute(&QueryHotplugMemory::PLUGGED),
        monitor.execute(&QueryHotplugMemory::REQUESTED)
    )?;
    Ok(<[u64; 2]>::from(hotplug_sizes).map(|hotplug_bytes| size.min_memory_bytes + hotplug_bytes))
}

/// Returns true if `error` only indicates that QEMU has exited. [`Qemu::wait_for_exit`] returns the cause.
pub fn is_monitor_closed(error: &anyhow::Error) -> bool {
    error.downcast_ref() == Some(&qmp::Error::Closed)
}

impl Qemu {
    /// Spawns QEMU, and returns once it has initialized the machine. `monitor` must be the client of `monitor_socket`.
    /// `inherited_descriptors` must be open.
    pub async fn start(
        arguments: Vec<String>,
        inherited_descriptors: Vec<RawFd>,
        monitor_socket: &QemuSocket,
        monitor: &Client,
    ) -> Result<Self> {
        let listener = bind_socket(&Path::new(SOCKET_DIRECTORY).join(QMP_SOCKET))?;
        let clear_close_on_exec = move || {
            // SAFETY: the child has a copy of every descriptor that was open at the fork.
            let mut descriptors = inherited_descriptors.iter().map(|&number| unsafe { BorrowedFd::borrow_raw(number) });
            Ok(descriptors
                .try_for_each(|descriptor| fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty())).map(drop))?)
        };
        let mut command = Command::new(QEMU_PATH);
        // SAFETY: the closure makes only system calls, which are safe after a fork.
        unsafe { command.pre_exec(clear_close_on_exec) };
        // Changing the UID from root drops every capability.
        let mut process = command
            .args(arguments)
            .env_clear()
            .uid(QEMU_USER_ID)
            .gid(QEMU_USER_ID)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot spawn {QEMU_PATH}"))?;
        let stderr_tail = tokio::spawn(forward_stderr(process.stderr.take().context("QEMU's stderr is not piped")?));
        let mut qemu = Self { process, stderr_tail };

        let monitor_connection = async {
            monitor_socket.connect(listener.accept().await?.0);
            anyhow::Ok(monitor.with_timeout(START_TIMEOUT).execute(&qmp_capabilities { enable: None }).await?)
        };
        tokio::select! {
            Ok(_) = monitor_connection => Ok(qemu),
            _ = qemu.process.wait() => bail!("QEMU did not start: {}", qemu.wait_for_exit().await?.1),
            () = tokio::time::sleep(START_TIMEOUT) => bail!("QEMU did not start within {START_TIMEOUT:?}"),
        }
    }

    /// Returns `None` if the process has exited.
    pub fn read_cpu_time(&self) -> Option<Duration> {
        let pid = Pid::from_raw(self.process.id()?.try_into().ok()?);
        Some(clock_getcpuclockid(pid).ok()?.now().ok()?.into())
    }

    /// Sends SIGKILL, and then behaves like [`Self::wait_for_exit`].
    pub async fn kill(mut self) -> Result<(ExitStatus, String)> {
        self.process.start_kill()?;
        self.wait_for_exit().await
    }

    /// Waits for the process to exit, and returns its exit status and the tail of its stderr.
    pub async fn wait_for_exit(mut self) -> Result<(ExitStatus, String)> {
        Ok((self.process.wait().await?, self.stderr_tail.await?))
    }
}

/// Copies QEMU's `stderr` to the pod's log, and returns its last lines.
async fn forward_stderr(stderr: impl AsyncRead + Unpin) -> String {
    let mut stderr = BufReader::with_capacity(256, stderr);
    let mut line_buffer = Vec::new();
    let mut tail_lines = VecDeque::new();
    while let Ok(1..) = (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut line_buffer).await {
        let line = String::from_utf8_lossy(&std::mem::take(&mut line_buffer)).trim_end().to_owned();
        eprintln!("{line}");
        if tail_lines.len() == STDERR_TAIL_LINES {
            tail_lines.pop_front();
        }
        // Keep the end of the line: an error message starts by quoting the option, which may be long.
        tail_lines.push_back(line[line.ceil_char_boundary(line.len().saturating_sub(400))..].to_owned());
    }
    Vec::from(tail_lines).join("\n")
}

nix::ioctl_read_bad!(get_unread_bytes, libc::FIONREAD, libc::c_int);

/// Waits until the pipe to the pod's log stays empty, as QEMU buffers console output while that pipe is full.
pub async fn wait_for_console_drain() {
    let is_pipe_empty = || {
        let mut unread_bytes = 0;
        // SAFETY: the call writes one integer.
        unsafe { get_unread_bytes(std::io::stdout().as_raw_fd(), &mut unread_bytes) }.is_err() || unread_bytes == 0
    };
    let mut empty_poll_count = 0;
    for _ in 0..1000 {
        empty_poll_count = if is_pipe_empty() { empty_poll_count + 1 } else { 0 };
        if empty_poll_count == 5 {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_stderr_tail_handles_long_lines_and_invalid_utf8() {
        let stderr = [&vec![b'a'; 20_000][..], b"\n\xff\nout of memory\n"].concat();
        assert!(forward_stderr(&stderr[..]).await.ends_with("a\n\u{fffd}\nout of memory"));
    }
}
