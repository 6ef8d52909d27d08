//! The QEMU processes of a VM, found and queried from outside the cluster, independently of Kubernetes and Bellows.
//!
//! A process that exits during a query is skipped. Any other query failure is retried, and panics if it persists.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bellows_shared::run_config::derive_firmware_uuid;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::cluster::{NODES, run_on_node};
use crate::environment::has_vm_nodes;
use crate::network_namespace::run_in_namespace;
use crate::{Sandbox, get_timeout};

/// QEMU's own QMP port, which bypasses the runner. Enabled by `spec.enableQmpManual`.
const MANUAL_QMP_PORT: u16 = 20184;
const QMP_REQUEST_ID: &str = "qemu-process-query";
const QMP_TIMEOUT: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct QemuProcess {
    /// The VM node that runs the process. `None` on container nodes, whose processes are in the host's `/proc`.
    vm_node: Option<&'static str>,
    pid: i32,
}

/// Lists the QEMU processes of the VM named `vm_name` in `sandbox`.
pub fn list_for_vm(sandbox: &Sandbox, vm_name: &str) -> Vec<QemuProcess> {
    list_processes_with_uuid(&derive_firmware_uuid(&sandbox.name, vm_name).to_string())
}

fn list_processes_with_uuid(firmware_uuid: &str) -> Vec<QemuProcess> {
    let mut processes = if has_vm_nodes() {
        NODES.into_iter().flat_map(list_vm_node_processes).collect()
    } else {
        list_host_processes()
    };
    processes.retain(|qemu| qemu.has_arguments(&format!("-uuid\0{firmware_uuid}")));
    processes
}

fn list_host_processes() -> Vec<QemuProcess> {
    let entries: Vec<_> = retry_until_timeout("list /proc", || fs::read_dir("/proc")?.collect());
    let pids = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.map(|pid| QemuProcess { vm_node: None, pid })
        .filter(|process| process.has_name_prefix("qemu-system"))
        .collect()
}

fn list_vm_node_processes(node_name: &'static str) -> Vec<QemuProcess> {
    // pgrep exits with 1 if no process matches.
    let list_pids = || run_script(node_name, "pgrep ^qemu-system || [ $? = 1 ]");
    let pids = retry_until_timeout(&format!("list the processes of {node_name}"), list_pids);
    pids.lines().map(|pid| QemuProcess { vm_node: Some(node_name), pid: pid.parse().unwrap() }).collect()
}

/// Returns the script's output, which is empty if the node is powered off.
fn run_script(node_name: &str, script: &str) -> io::Result<String> {
    let output = run_on_node(node_name, script);
    if output.success || output.stderr.contains(&format!("{node_name} is not running")) {
        Ok(output.stdout)
    } else {
        Err(io::Error::other(format!("`{script}` failed: {}", output.stderr)))
    }
}

/// Retries `try_operation`, because QEMU is unresponsive during startup or blocked I/O, and a VM node during its boot.
fn retry_until_timeout<T>(description: &str, mut try_operation: impl FnMut() -> io::Result<T>) -> T {
    let start_time = Instant::now();
    loop {
        match try_operation() {
            Ok(value) => return value,
            Err(error) if start_time.elapsed() > get_timeout() => {
                panic!("cannot {description} within {:?}: {error}", get_timeout())
            }
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
    }
}

impl QemuProcess {
    /// Returns an empty string if the process has exited.
    fn read_proc_file(self, file_name: &str) -> String {
        let path = format!("/proc/{}/{file_name}", self.pid);
        let has_exited =
            |error: &io::Error| matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::ENOENT | Errno::ESRCH));
        retry_until_timeout(&format!("read {path} of {self:?}"), || match self.vm_node {
            Some(node_name) => run_script(node_name, &format!("cat {path} || [ ! -e {path} ]")),
            None => match fs::read(&path) {
                Err(error) if has_exited(&error) => Ok(String::new()),
                content => Ok(String::from_utf8_lossy(&content?).into()),
            },
        })
    }

    fn has_name_prefix(self, prefix: &str) -> bool {
        self.read_proc_file("comm").starts_with(prefix)
    }

    fn has_arguments(self, arguments: &str) -> bool {
        self.read_proc_file("cmdline").contains(arguments)
    }

    pub fn is_migration_target(self) -> bool {
        self.has_arguments("-incoming")
    }

    /// Returns whether `query-status` reports that the vCPUs are running.
    pub fn is_executing(self) -> bool {
        self.execute_qmp(json!({ "execute": "query-status" })).is_some_and(|reply| {
            let is_running = reply["return"]["running"].as_bool();
            is_running.unwrap_or_else(|| panic!("{self:?} returned an unexpected query-status reply: {reply}"))
        })
    }

    /// Sends `command` to the manual QMP port until there is a reply. Returns `None` if the process has exited.
    pub fn execute_qmp(self, mut command: Value) -> Option<Value> {
        command["id"] = json!(QMP_REQUEST_ID);
        let requests = format!(r#"{{"execute":"qmp_capabilities"}}{command}"#);
        retry_until_timeout(&format!("execute {command} on {self:?}"), || {
            // A zombie's command line is empty too.
            let command_line = self.read_proc_file("cmdline");
            if command_line.is_empty() {
                return Ok(None);
            }
            assert!(
                command_line.contains(&format!("tcp:127.0.0.1:{MANUAL_QMP_PORT}")),
                "{self:?} has no QMP port {MANUAL_QMP_PORT}; set spec.enableQmpManual"
            );
            Ok(Some(serde_json::from_str(&self.send_qmp_requests(&requests)?)?))
        })
    }

    /// Returns the reply that has [`QMP_REQUEST_ID`].
    fn send_qmp_requests(self, requests: &str) -> io::Result<String> {
        let namespace_path = format!("/proc/{}/ns/net", self.pid);
        if let Some(node_name) = self.vm_node {
            let read_reply_command = format!("timeout {} grep -m1 {QMP_REQUEST_ID} <&3", QMP_TIMEOUT.as_secs());
            let exchange_script =
                format!("exec 3<>/dev/tcp/127.0.0.1/{MANUAL_QMP_PORT}; cat >&3; {read_reply_command}");
            return run_script(
                node_name,
                &format!("nsenter --net={namespace_path} bash -c '{exchange_script}' <<<'{requests}'"),
            );
        }
        let exchange_messages = || {
            let mut monitor = TcpStream::connect(("127.0.0.1", MANUAL_QMP_PORT))?;
            monitor.set_read_timeout(Some(QMP_TIMEOUT))?;
            monitor.write_all(requests.as_bytes())?;
            let mut lines = BufReader::new(monitor).lines();
            let reply = lines.find(|line| line.as_ref().map_or(true, |line| line.contains(QMP_REQUEST_ID)));
            reply.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
        };
        run_in_namespace(&File::open(&namespace_path)?, exchange_messages)
    }

    pub fn kill(self) {
        self.send_signal(Signal::SIGKILL);
    }

    pub fn send_signal(self, signal: Signal) {
        match self.vm_node {
            Some(node_name) => drop(run_on_node(node_name, &format!("kill -{} {}", signal as i32, self.pid))),
            None => _ = kill(Pid::from_raw(self.pid), signal),
        }
    }

    /// Whether `path` exists in the process's container. Only on container nodes.
    pub fn has_file(self, path: &str) -> bool {
        assert_eq!(self.vm_node, None, "cannot look up {path} on a VM node");
        fs::exists(format!("/proc/{}/root{path}", self.pid)).unwrap()
    }

    /// Kills the parent process (the runner), which terminates its container.
    pub fn kill_runner(self) {
        self.find_runner().into_iter().for_each(Self::kill);
    }

    /// Sets the runner's soft limit on the size of a file that it writes. Only on container nodes.
    pub fn limit_runner_file_size(self, max_bytes: u64) {
        let limit = libc::rlimit { rlim_cur: max_bytes, rlim_max: libc::RLIM_INFINITY };
        let runner_pid = self.find_runner().expect("QEMU's parent is the runner").pid;
        // SAFETY: the call reads only `limit`.
        Errno::result(unsafe { libc::prlimit(runner_pid, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) }).unwrap();
    }

    pub fn find_runner(self) -> Option<Self> {
        let status = self.read_proc_file("status");
        let parent_pid = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
        parent_pid.map(|pid| Self { pid, ..self }).filter(|parent| parent.has_name_prefix("bellows-runner"))
    }
}

fn has_concurrent_guests(processes: &[QemuProcess]) -> bool {
    // `first_process` is queried again, as the guest may have migrated between the two replies.
    processes.iter().enumerate().any(|(index, first_process)| {
        processes[index + 1..].iter().any(|second_process| {
            first_process.is_executing() && second_process.is_executing() && first_process.is_executing()
        })
    })
}

/// Polls a VM's QEMU processes, to detect two that execute at the same time.
pub struct ConcurrentGuestDetector {
    should_stop: Arc<AtomicBool>,
    /// Panics if two guests execute, or if a process cannot be queried.
    thread: Option<JoinHandle<()>>,
}

impl ConcurrentGuestDetector {
    /// Starts polling. The VM must be running, with `spec.enableQmpManual`.
    pub fn start(sandbox: &Sandbox, vm_name: &str) -> Self {
        let firmware_uuid = derive_firmware_uuid(&sandbox.name, vm_name).to_string();
        assert!(
            list_processes_with_uuid(&firmware_uuid).into_iter().any(QemuProcess::is_executing),
            "no QEMU process executes the guest of VM {vm_name}"
        );
        let should_stop = Arc::<AtomicBool>::default();
        let stop_flag = should_stop.clone();
        let thread = thread::spawn(move || {
            loop {
                let is_last_poll = stop_flag.load(Ordering::Relaxed);
                let processes = list_processes_with_uuid(&firmware_uuid);
                assert!(
                    !has_concurrent_guests(&processes),
                    "two QEMU processes executed one guest concurrently: {processes:?}"
                );
                if is_last_poll {
                    return;
                }
                thread::sleep(POLL_INTERVAL);
            }
        });
        Self { should_stop, thread: Some(thread) }
    }

    /// Returns whether the polling thread has panicked, which [`Self::assert_no_concurrent_guests`] propagates.
    pub fn has_failed(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Polls once more, stops the thread, and propagates its panic.
    pub fn assert_no_concurrent_guests(mut self) {
        self.should_stop.store(true, Ordering::Relaxed);
        if let Err(panic_payload) = self.thread.take().unwrap().join() {
            resume_unwind(panic_payload);
        }
    }
}

impl Drop for ConcurrentGuestDetector {
    fn drop(&mut self) {
        self.should_stop.store(true, Ordering::Relaxed);
    }
}
