//! The actions that require root privileges. Each runs in its own process, through sudo unless the user is root.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{self, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Subcommand;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::handle::Cluster;
use super::ip_family::IpFamily;
use super::machine::Machine;
use super::{cgroups, init, loop_devices, multus, paths, storage, vm_init, vm_nodes};
use crate::process::{get_exit_code, retry_until_ok};

#[derive(Subcommand)]
pub enum Action {
    PowerOn {
        machine: Machine,
    },
    PowerOff {
        machine: Machine,
    },
    Exec {
        machine: Machine,
        command: Vec<OsString>,
    },
    Remove,
    /// Stops a node's container, and copies its root directory into the disk image of its VM.
    CreateDiskImage {
        node: Machine,
    },
    /// PID 1 of a VM node.
    VmInit {
        node: Machine,
        ip_family: IpFamily,
    },
    /// The server of `Exec` on a VM node.
    ExecServer {
        node: Machine,
    },
    /// The provisioner of the default StorageClass, on the control plane.
    ProvisionVolumes {
        backend: storage::Backend,
    },
    /// Runs on a node from a shebang line, so the kernel appends the script's path.
    Multus {
        script_path: PathBuf,
    },
}

impl Action {
    pub fn run_action(self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::PowerOn { machine } => {
                // After a crash, the cgroups of the previous boot still exist.
                power_off_machine(cluster, machine)?;
                init::power_on_machine(cluster, machine)
            }
            Self::PowerOff { machine } => power_off_machine(cluster, machine),
            Self::Exec { machine, command } => exec_command(cluster, machine, &command),
            Self::CreateDiskImage { node } => {
                power_off_machine(cluster, node)?;
                vm_nodes::create_disk_image(cluster, node)
            }
            Self::VmInit { node, ip_family } => match vm_init::run_init(node, ip_family)? {},
            Self::ExecServer { node } => match vm_nodes::exec::serve_commands(node)? {},
            Self::ProvisionVolumes { backend } => storage::run_provisioner(backend),
            Self::Multus { .. } => multus::run_plugin_or_daemon(),
            Self::Remove => {
                let init_pids = Machine::ALL.map(|machine| cluster.read_pid(machine));
                Machine::ALL.into_iter().try_for_each(|machine| power_off_machine(cluster, machine))?;
                wait_until_reaped(init_pids.iter().flatten());
                loop_devices::detach_devices_under(&cluster.directory)?;
                fs::remove_dir_all(&cluster.directory)
                    .with_context(|| format!("cannot remove {}", cluster.directory.display()))
            }
        }
    }
}

fn power_off_machine(cluster: &Cluster, machine: Machine) -> Result<()> {
    if let Some(init_pid) = cluster.read_pid(machine) {
        kill(init_pid, Signal::SIGKILL)?;
    }
    let Ok(cgroup_paths_json) = fs::read(cluster.get_cgroups_path(machine)) else { return Ok(()) };
    for cgroup_path in serde_json::from_slice::<Vec<PathBuf>>(&cgroup_paths_json)? {
        retry_until_ok(&format!("{machine}'s processes to exit"), Duration::from_secs(60), || {
            cgroups::remove_cgroup(&cgroup_path)
        })?;
    }
    Ok(())
}

/// The host's init reaps these processes, so a timeout is not an error.
fn wait_until_reaped<'a>(init_pids: impl Iterator<Item = &'a Pid> + Clone) {
    let check_processes_reaped = || match init_pids.clone().find(|pid| kill(**pid, None).is_ok()) {
        Some(pid) => Err(anyhow::anyhow!("process {pid} is not reaped yet")),
        None => Ok(()),
    };
    retry_until_ok("killed processes to be reaped", Duration::from_secs(3), check_processes_reaped).ok();
}

fn exec_command(cluster: &Cluster, machine: Machine, command: &[OsString]) -> Result<()> {
    let (program, arguments) = command.split_first().with_context(|| format!("the command for {machine} is empty"))?;
    if vm_nodes::has_disk_image(cluster, machine) {
        setns(cluster.open_namespace(machine, "net")?, CloneFlags::CLONE_NEWNET)?;
        process::exit(vm_nodes::exec::run_command(machine, command)?)
    }
    let namespaces =
        ["ipc", "uts", "net", "pid", "mnt"].map(|namespace_type| cluster.open_namespace(machine, namespace_type));
    for namespace in namespaces {
        setns(namespace?, CloneFlags::empty()).with_context(|| format!("cannot enter the namespaces of {machine}"))?;
    }
    let status = Command::new(program).args(arguments).env_clear().env("PATH", paths::PROGRAM_SEARCH_PATH).status();
    let status = status.with_context(|| format!("cannot start {} on {machine}", program.display()))?;
    process::exit(get_exit_code(status))
}
