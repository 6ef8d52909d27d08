//! QEMU outside Kubernetes: the baseline for benchmarks.
//!
//! It uses the same kernel, machine definition and agent as a runner pod, in its own network namespace.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::chroot;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bellows_protocol::agent::{self, Hello, ProcessContext, SetUp, Start, Workload};
use bellows_protocol::control::{Exec, SetOnlineCpus};
use bellows_protocol::guest_link::{GATEWAY, NETMASK};
use bellows_protocol::machine;
use bellows_protocol::node_agent::PRIMARY_TAP_NAME;
use bellows_protocol::qmp::{Client, Events};
use bellows_runner::qemu::command_line::{LaunchOptions, build_arguments};
use bellows_runner::qemu::description::{self, Board, Disk, Loader, MachineDescription, MachineSize, Nic};
use bellows_runner::qemu::{AGENT_SOCKET, QEMU_PATH, QMP_SOCKET, devices};
use bellows_runner::tap;
use bellows_shared::config::Hardware;
use futures::StreamExt;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use qapi::qmp::{qmp_capabilities, query_hotpluggable_cpus};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::process::{Child, Command};

use crate::environment::get_env_var;
use crate::get_timeout;

/// The serial number of a blank disk that every bare guest has, as `/dev/vdc`.
const SCRATCH_DISK_SERIAL: &str = "scratch";
const SCRATCH_DISK_BYTES: u64 = 1 << 30;

/// QEMU is killed when this is dropped.
pub struct BareQemu {
    /// The QMP client. Events are discarded.
    pub qmp: Client,
    /// The network namespace in which the guest is reachable at [`bellows_protocol::guest_link::GUEST_ADDRESS`].
    pub network_namespace: File,
    agent: Client,
    qemu: Child,
    prepared_qemu: PreparedQemu,
}

struct SpawnedQemu {
    qemu: Child,
    monitor: (Client, Events),
    agent: (Client, Events),
}

/// A machine whose disks and network already exist, so that a measurement covers only the boot.
pub struct PreparedQemu {
    machine: MachineDescription,
    launch_options: LaunchOptions,
    runner_root: PathBuf,
    directory: TempDir,
    network_namespace: File,
    inherited_fds: Arc<[OwnedFd]>,
    extra_arguments: Vec<String>,
}

impl BareQemu {
    /// Boots an emulated busybox guest, and waits until it is ready.
    pub async fn boot(size: MachineSize) -> Self {
        PreparedQemu::new(size).boot().await
    }

    /// Sets the number of online CPUs to `cpu_count`, and returns the number that the agent reports.
    pub async fn set_online_cpus(&self, cpu_count: u32) -> u32 {
        self.agent.execute(&SetOnlineCpus { count: cpu_count }).await.unwrap()
    }

    /// Migrates the guest to a new QEMU over a unix socket, without copying disks. Returns the time from the `migrate`
    /// command to the target's RESUME event.
    pub async fn migrate(&mut self, use_tls: bool) -> Duration {
        self.prepared_qemu.launch_options.is_incoming = true;
        // Like a runner's migration target, the new QEMU starts with one vCPU and gets the others by hotplug.
        self.prepared_qemu.machine.size.cpu_count = 1;
        let SpawnedQemu { qemu, monitor: (target_qmp, mut events), agent: (agent, _) } =
            self.prepared_qemu.spawn_qemu().await;
        let source_slots = self.qmp.execute(&query_hotpluggable_cpus {}).await.unwrap();
        let target_slots = target_qmp.execute(&query_hotpluggable_cpus {}).await.unwrap();
        for (source_slot, target_slot) in source_slots.iter().zip(&target_slots).rev() {
            if source_slot.qom_path.is_some() && target_slot.qom_path.is_none() {
                target_qmp.execute(&machine::build_cpu_add_command(target_slot)).await.unwrap();
            }
        }
        let (socket_directory, credentials_id) =
            (&self.prepared_qemu.launch_options.socket_directory, format!("tls{}", qemu.id().unwrap()));
        fs::write(self.prepared_qemu.directory.path().join("keys.psk"), format!("qemu:{}", "5a".repeat(32))).unwrap();
        for (client, endpoint) in [(&self.qmp, "client"), (&target_qmp, "server")] {
            let credentials = json!({ "qom-type": "tls-creds-psk", "id": credentials_id, "dir": socket_directory, "endpoint": endpoint });
            client.execute_ignoring_reply("object-add", credentials).await.unwrap();
            let active_credentials_id = if use_tls { credentials_id.as_str() } else { "" };
            let parameters = json!({ "tls-creds": active_credentials_id, "max-bandwidth": 0, "downtime-limit": 50 });
            client.execute_ignoring_reply("migrate-set-parameters", parameters).await.unwrap();
        }
        let uri_arguments = json!({ "uri": format!("unix:{}/{credentials_id}.sock", socket_directory.display()) });
        target_qmp.execute_ignoring_reply("migrate-incoming", uri_arguments.clone()).await.unwrap();

        let start_time = Instant::now();
        self.qmp.execute_ignoring_reply("migrate", uri_arguments).await.unwrap();
        while events.next().await.expect("the target QEMU exited before its RESUME event").name != "RESUME" {}
        let duration = start_time.elapsed();
        self.qemu = qemu;
        self.qmp = target_qmp;
        self.agent = agent;
        duration
    }

    /// Saves the guest to a file, kills QEMU, and returns the paths of the files that hold the guest's memory.
    pub async fn save_to_file(&mut self) -> Vec<PathBuf> {
        self.qmp.execute_ignoring_reply("stop", json!({})).await.unwrap();
        self.qmp.execute_ignoring_reply("migrate-set-parameters", json!({ "max-bandwidth": 0 })).await.unwrap();
        transfer_state(&self.qmp, "migrate", &self.prepared_qemu.launch_options).await;
        self.qemu.kill().await.unwrap();
        let paths = ["state", "memory"].map(|file_name| self.prepared_qemu.directory.path().join(file_name));
        paths.into_iter().filter(|path| path.exists()).collect()
    }

    /// Loads the state from [`Self::save_to_file`], and resumes the guest.
    pub async fn restore_from_file(&mut self) {
        self.prepared_qemu.launch_options.is_incoming = true;
        let SpawnedQemu { qemu, monitor: (qmp, _), agent: (agent, _) } = self.prepared_qemu.spawn_qemu().await;
        transfer_state(&qmp, "migrate-incoming", &self.prepared_qemu.launch_options).await;
        qmp.execute_ignoring_reply("cont", json!({})).await.unwrap();
        (self.qemu, self.qmp, self.agent) = (qemu, qmp, agent);
    }

    /// Runs `script` in the guest, and returns its output. Panics on a nonzero exit code.
    pub async fn run_script(&self, script: &str) -> String {
        let exec = Exec { command: ["sh", "-c", script].map(Into::into).into(), timeout_seconds: 120 };
        let exec_result = self.agent.execute(&exec).await.unwrap();
        assert_eq!(exec_result.code, 0, "`{script}` failed in the guest: {}", exec_result.output);
        exec_result.output.trim_end().into()
    }
}

impl PreparedQemu {
    pub fn new(size: MachineSize) -> Self {
        let runner_root = PathBuf::from(get_env_var("BELLOWS_RUNNER_ROOT"));
        fs::create_dir_all(runner_root.join("proc")).unwrap();
        let directory = tempfile::tempdir_in(runner_root.join("tmp")).unwrap();
        let chroot_directory = Path::new("/").join(directory.path().strip_prefix(&runner_root).unwrap());
        // The tools disk contains busybox, so a copy of it can serve as the root disk.
        fs::copy(runner_root.join(&description::TOOLS_DISK_PATH[1..]), directory.path().join("root")).unwrap();
        File::create(directory.path().join(SCRATCH_DISK_SERIAL)).unwrap().set_len(SCRATCH_DISK_BYTES).unwrap();
        let console_log = File::create(directory.path().join("console")).unwrap();
        let queue_count = devices::count_network_queues(devices::VIRTIO_NET_DRIVER, size.max_cpu_count);
        let (network_namespace, tap_queues) =
            thread::spawn(move || create_network_namespace(queue_count)).join().unwrap();

        let machine = MachineDescription {
            name: "bare".into(),
            uuid: "00000000-0000-4000-8000-000000000000".into(),
            board: Board {
                machine_type: Hardware::default().machine_type,
                smbios: Vec::new(),
                cpu_model: None,
                topology: [1, size.max_cpu_count, 1],
            },
            accelerator: bellows_runner::calibrate_emulator(),
            size,
            loader: Loader::Kernel { image: description::KERNEL_PATH.into(), movable_ratio: None, append: None },
            disks: vec![
                Disk::from_raw_file(agent::ROOT_DISK_NAME, chroot_directory.join("root"), false),
                Disk::from_raw_file(agent::TOOLS_DISK_SERIAL, description::TOOLS_DISK_PATH, true),
                Disk::from_raw_file(SCRATCH_DISK_SERIAL, chroot_directory.join(SCRATCH_DISK_SERIAL), false),
            ],
            nic: Nic { driver: devices::VIRTIO_NET_DRIVER.into(), mac: [2, 0, 0, 0, 0, 1] },
            host_devices: Vec::new(),
        };
        let launch_options = LaunchOptions {
            tap_queues: tap_queues.iter().map(AsRawFd::as_raw_fd).collect(),
            socket_directory: chroot_directory,
            log_descriptor: console_log.as_raw_fd(),
            ..LaunchOptions::default()
        };
        Self {
            machine,
            launch_options,
            runner_root,
            directory,
            network_namespace,
            inherited_fds: tap_queues.into_iter().chain([console_log.into()]).collect(),
            extra_arguments: Vec::new(),
        }
    }

    /// Backs the guest's memory, which must not be hotpluggable, with a file that a restore maps instead of reading.
    pub fn with_mapped_memory(mut self) -> Self {
        let (memory_path, memory_bytes) =
            (self.launch_options.socket_directory.join("memory"), self.machine.size.memory_bytes);
        let backend =
            format!("memory-backend-file,id=ram,size={memory_bytes},mem-path={},share=on", memory_path.display());
        self.extra_arguments = ["-object", &backend, "-machine", "memory-backend=ram"].map(String::from).into();
        self
    }

    pub async fn boot(self) -> BareQemu {
        let boot_future = async {
            let SpawnedQemu { qemu, monitor: (qmp, _), agent: (agent, mut events) } = self.spawn_qemu().await;
            while events.next().await.expect("QEMU exited before the agent connected").parse::<Hello>().is_none() {}
            agent.execute(&build_set_up_command()).await.unwrap();
            agent.execute(&Start {}).await.unwrap();
            (qemu, qmp, agent)
        };
        let Ok((qemu, qmp, agent)) = tokio::time::timeout(get_timeout(), boot_future).await else {
            panic!(
                "the bare guest did not boot within {:?}; console output: {}",
                get_timeout(),
                fs::read_to_string(self.directory.path().join("console")).unwrap()
            )
        };
        BareQemu {
            qmp,
            network_namespace: self.network_namespace.try_clone().unwrap(),
            agent,
            qemu,
            prepared_qemu: self,
        }
    }

    async fn spawn_qemu(&self) -> SpawnedQemu {
        let Self { machine, launch_options, directory, network_namespace, .. } = self;
        let (runner_root, inherited_fds) = (self.runner_root.clone(), self.inherited_fds.clone());
        let bind_socket = |socket_name| {
            let _ = fs::remove_file(directory.path().join(socket_name));
            UnixListener::bind(directory.path().join(socket_name)).unwrap()
        };
        let (qmp_listener, agent_listener) = (bind_socket(QMP_SOCKET), bind_socket(AGENT_SOCKET));
        let mut command = Command::new(QEMU_PATH);
        command
            .args(build_arguments(machine, launch_options))
            .args(&self.extra_arguments)
            .env_clear()
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let network_namespace = network_namespace.try_clone().unwrap();
        let enter_namespaces = move || {
            inherited_fds.iter().try_for_each(|fd| fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).map(drop))?;
            setns(&network_namespace, CloneFlags::CLONE_NEWNET)?;
            // QEMU reads the host's overcommit policy for hot-pluggable memory.
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
            chroot(&runner_root)?;
            Ok(mount(Some("proc"), "/proc", Some("proc"), MsFlags::MS_RDONLY, None::<&str>)?)
        };
        // SAFETY: the closure makes only system calls, which are safe after a fork.
        let qemu = unsafe { command.pre_exec(enter_namespaces) }.spawn().unwrap();

        let monitor = Client::new(qmp_listener.accept().await.unwrap().0);
        let (agent, events) = Client::new(agent_listener.accept().await.unwrap().0);
        monitor.0.execute(&qmp_capabilities { enable: None }).await.unwrap();
        SpawnedQemu { qemu, monitor, agent: (agent.with_timeout(get_timeout()), events) }
    }
}

/// Executes `command` on the state file, which omits memory that is mapped from a file, and waits for its completion.
async fn transfer_state(qmp: &Client, command: &str, launch_options: &LaunchOptions) {
    let capabilities = json!({ "capabilities": [{ "capability": "x-ignore-shared", "state": true }] });
    qmp.execute_ignoring_reply("migrate-set-capabilities", capabilities).await.unwrap();
    let uri = format!("file:{}/state", launch_options.socket_directory.display());
    qmp.execute_ignoring_reply(command, json!({ "uri": uri })).await.unwrap();
    let qmp = qmp.with_timeout(get_timeout());
    loop {
        let migration: serde_json::Value = qmp.execute_json("query-migrate", json!({})).await.unwrap();
        assert_ne!(migration["status"], "failed", "{command}: {migration}");
        if migration["status"] == "completed" {
            return;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Permanently moves the calling thread into the new network namespace.
fn create_network_namespace(queue_count: u32) -> (File, Vec<OwnedFd>) {
    unshare(CloneFlags::CLONE_NEWNET).expect("cannot create a network namespace (requires root)");
    let first_queue = tap::open_queue().unwrap();
    let script =
        format!("ip address add {GATEWAY}/{NETMASK} dev {PRIMARY_TAP_NAME} && ip link set {PRIMARY_TAP_NAME} up");
    assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success(), "`{script}` failed");
    (File::open("/proc/thread-self/ns/net").unwrap(), tap::open_queues(first_queue, queue_count).unwrap())
}

fn build_set_up_command() -> SetUp {
    let context = ProcessContext { env: [("PATH".into(), "/applets".into())].into(), ..ProcessContext::default() };
    let workload = Workload { command: vec!["sleep".into()], args: vec!["infinity".into()], context };
    SetUp { hostname: "bare".into(), mtu: 1500, workload, ..SetUp::default() }
}
