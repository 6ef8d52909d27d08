//! A machine's init: PID 1 of its namespaces. Killing it simulates a power failure, as all its processes and mounts are
//! destroyed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, RawFd};
use std::path::Path;
use std::process::{self, Command};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::wait;
use nix::unistd::{self, ForkResult, Pid};

use super::cgroups::Hierarchies;
use super::handle::Cluster;
use super::machine::Machine;
use super::paths::PROGRAM_SEARCH_PATH;
use super::{components, mounts, network, pki, vm_nodes};
use crate::cache::write_file;

/// Starts the machine and returns. The machine inherits no session, file descriptor or environment variable.
pub fn power_on_machine(cluster: &Cluster, machine: Machine) -> Result<()> {
    close_inherited_descriptors()?;
    SigSet::empty().thread_set_mask()?;
    umask(Mode::from_bits_truncate(0o022));
    let (_, max_open_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, max_open_files, max_open_files)?;

    let mut pid_file = File::create(cluster.get_pid_path(machine))?;
    pid_file.try_lock().with_context(|| format!("{machine} is already running"))?;
    let network_attachment = NetworkAttachment::open(cluster, machine)?;
    let command_lines = components::build_command_lines(cluster, machine)?;

    let hierarchies = Hierarchies::from_host()?;
    let cgroup_paths = hierarchies.get_cgroup_paths(&format!("bellows-{}-{machine}", cluster.id));
    write_file(&cluster.get_cgroups_path(machine), serde_json::to_vec(&cgroup_paths)?)?;

    unshare(CloneFlags::CLONE_NEWPID).with_context(|| format!("cannot create a PID namespace for {machine}"))?;
    let (ready_reader, ready_writer) = unistd::pipe2(nix::fcntl::OFlag::O_CLOEXEC)?;
    // SAFETY: this process has one thread, so the child inherits no held lock.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        drop(ready_writer);
        std::io::Write::write_all(&mut pid_file, child.to_string().as_bytes())?;
        anyhow::ensure!(unistd::read(ready_reader, &mut [0])? == 1, "the init process of {machine} exited during boot");
        return Ok(());
    }

    let Err(error) = (|| -> Result<!> {
        unistd::setsid()?;
        hierarchies.join_cgroups(&cgroup_paths)?;
        boot_machine(cluster, machine, &hierarchies, network_attachment)?;
        redirect_standard_streams()?;
        unistd::write(ready_writer.as_fd(), &[1])?;
        supervise_components(&command_lines)
    })();
    eprintln!("{machine}: {error:#}");
    process::exit(1)
}

/// The host resource that a machine needs to connect to the network.
enum NetworkAttachment {
    ApiListener(TcpListener),
    ControlPlaneNamespace(File),
    /// The control plane's network namespace, in which a VM node's QEMU runs.
    QemuNamespace(File),
}

impl NetworkAttachment {
    fn open(cluster: &Cluster, machine: Machine) -> Result<Self> {
        if vm_nodes::has_disk_image(cluster, machine) {
            return Ok(Self::QemuNamespace(cluster.open_namespace(Machine::ControlPlane, "net")?));
        }
        if machine != Machine::ControlPlane {
            return Ok(Self::ControlPlaneNamespace(cluster.open_namespace(Machine::ControlPlane, "net")?));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let kubeconfig =
            pki::build_kubeconfig(&format!("https://{}", listener.local_addr()?), &cluster.directory, "admin");
        write_file(&cluster.get_kubeconfig_path(), kubeconfig.to_string())?;
        Ok(Self::ApiListener(listener))
    }
}

fn boot_machine(
    cluster: &Cluster,
    machine: Machine,
    hierarchies: &Hierarchies,
    network_attachment: NetworkAttachment,
) -> Result<()> {
    let ip_family = cluster.read_ip_family()?;
    unshare(
        CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWCGROUP,
    )
    .with_context(|| format!("cannot create the namespaces of {machine}"))?;
    if let NetworkAttachment::QemuNamespace(namespace) = &network_attachment {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
    }
    unistd::sethostname(machine.to_string())?;
    mounts::enter_root(
        &cluster.get_root_directory(machine),
        &cluster.get_software_directory(),
        &cluster.get_shared_directory(),
        || hierarchies.mount_hierarchies(),
    )?;
    set_default_environment();
    match network_attachment {
        NetworkAttachment::QemuNamespace(_) => vm_nodes::create_taps(machine),
        NetworkAttachment::ControlPlaneNamespace(namespace) => network::join_bridge(machine, ip_family, namespace),
        NetworkAttachment::ApiListener(host_listener) => {
            network::create_bridge(ip_family)?;
            // Listen on the same port in the namespace, so that one kubeconfig works inside and outside it.
            network::relay_to_api_server(TcpListener::bind(host_listener.local_addr()?)?);
            network::relay_to_api_server(host_listener);
            Ok(())
        }
    }
}

/// Must be called before any thread is started.
pub fn set_default_environment() {
    // SAFETY: no other thread exists yet to read the environment.
    unsafe {
        nix::libc::clearenv();
        std::env::set_var("PATH", PROGRAM_SEARCH_PATH);
    }
}

/// Runs the components, restarts any that exits, and reaps orphans.
pub fn supervise_components(command_lines: &[String]) -> Result<!> {
    let mut command_lines_by_pid = HashMap::new();
    for command_line in command_lines {
        command_lines_by_pid.insert(spawn_component(command_line)?, command_line);
    }
    loop {
        if let Some(command_line) = wait()?.pid().and_then(|pid| command_lines_by_pid.remove(&pid)) {
            thread::sleep(Duration::from_millis(500));
            command_lines_by_pid.insert(spawn_component(command_line)?, command_line);
        }
    }
}

fn spawn_component(command_line: &str) -> Result<Pid> {
    let mut arguments = shlex::Shlex::new(command_line);
    let program = arguments.next().context("a component's command line is empty")?;
    let log_file = open_log_file(&program)?;
    let child = Command::new(&program).args(arguments).stdout(log_file.try_clone()?).stderr(log_file).spawn();
    Ok(Pid::from_raw(child.with_context(|| format!("cannot start {program}"))?.id().try_into()?))
}

fn open_log_file(log_name: &str) -> Result<File> {
    Ok(File::options().create(true).append(true).open(Path::new("/var/log").join(format!("{log_name}.log")))?)
}

fn redirect_standard_streams() -> Result<()> {
    let log_file = open_log_file("init")?;
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    unistd::dup2_stdout(&log_file)?;
    Ok(unistd::dup2_stderr(&log_file)?)
}

fn close_inherited_descriptors() -> Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let descriptors: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|descriptor| *descriptor > 2) {
        // The list includes the descriptor of `read_dir`, which is already closed.
        unistd::close(descriptor).ok();
    }
    Ok(())
}
