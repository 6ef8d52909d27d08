//! The subcommands and their help texts.

mod autoscale;
mod console;
mod convert;
pub mod copy;
mod doctor;
mod forward;
mod list;
mod logs;
mod migrate;
mod power;
mod run;
mod scale;
mod screenshot;
mod shell;
mod status;
mod top;
mod validate;
mod volumes;

use anyhow::Result;

use crate::change::Targets;
use crate::cluster::Connection;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Creates a VM, and waits until it is ready
    Run(run::Run),
    /// Lists VMs with their sizes
    #[command(visible_alias = "ls")]
    List(list::List),
    /// Shows the status of VMs, and why one is not ready or not at its desired size
    Status(status::Status),
    /// Shows each VM's size and live resource usage
    Top(top::Top),

    /// Starts VMs
    Start(Targets),
    /// Shuts VMs down
    Stop(power::Shutdown),
    /// Shuts VMs down and starts them again with their current spec
    Restart(power::Shutdown),
    /// Pauses the vCPUs of VMs
    Pause(Targets),
    /// Resumes paused VMs
    Unpause(Targets),
    /// Saves guests to their pods' storage, and releases their CPUs and memory
    Hibernate(Targets),
    /// Restores hibernated guests
    Wake(Targets),
    /// Changes VMs' CPUs and memory while they run
    Scale(scale::Scale),
    /// Makes VMs' CPUs and memory follow their load, between their min and max
    Autoscale(autoscale::Autoscale),
    /// Live-migrates VMs to another node
    Migrate(migrate::Migrate),
    /// Attaches a PVC to a VM as a disk, by hotplug if it is running
    AddVolume(volumes::AddVolume),
    /// Detaches a disk from a VM, and keeps its PVC
    RemoveVolume(volumes::RemoveVolume),
    /// Dumps a guest's memory to a PVC
    MemoryDump(volumes::MemoryDump),

    /// Attaches to a guest's serial console; Ctrl-] detaches
    Console(console::Console),
    /// Logs in to a guest as root, or runs a shell command there
    Ssh(shell::Ssh),
    /// Runs a program in a guest, without shell expansion of its arguments
    Exec(shell::Exec),
    /// Copies files and directories to or from a guest
    Cp(copy::Copy),
    /// Prints the log of a guest and its runner
    Logs(logs::Logs),
    /// Forwards local ports to a guest
    PortForward(forward::PortForward),
    /// Serves a guest's display on a local port, and opens a viewer
    Vnc(forward::Vnc),
    /// Saves a guest's display as a PNG
    Screenshot(screenshot::Screenshot),

    /// Checks the installation with a temporary VM, and says how to fix each problem
    Doctor(doctor::Doctor),
    /// Validates manifests offline against the CRDs' schemas and the webhook's rules
    Validate(validate::Validate),
    /// Converts KubeVirt manifests to Bellows manifests
    Convert(convert::Convert),
}

impl Command {
    /// Returns the exit code.
    pub async fn run_command(self, connection: Connection) -> Result<i32> {
        let connect_to_cluster = async || connection.clone().connect().await;
        match self {
            Self::Run(run) => run.run_command(connection).await,
            Self::List(list) => list.run_command(&connect_to_cluster().await?).await,
            Self::Status(status) => status.run_command(&connect_to_cluster().await?).await,
            Self::Top(top) => top.run_command(&connect_to_cluster().await?).await,
            Self::Start(targets) => targets.apply_to_selected_vms(&connect_to_cluster().await?, power::start_vm).await,
            Self::Stop(shutdown) => shutdown.stop_vms(&connect_to_cluster().await?).await,
            Self::Restart(shutdown) => shutdown.restart_vms(&connect_to_cluster().await?).await,
            Self::Pause(targets) => {
                targets
                    .apply_to_selected_vms(&connect_to_cluster().await?, async |change| {
                        power::set_paused(change, true).await
                    })
                    .await
            }
            Self::Unpause(targets) => {
                targets
                    .apply_to_selected_vms(&connect_to_cluster().await?, async |change| {
                        power::set_paused(change, false).await
                    })
                    .await
            }
            Self::Hibernate(targets) => {
                targets.apply_to_selected_vms(&connect_to_cluster().await?, power::hibernate_vm).await
            }
            Self::Wake(targets) => targets.apply_to_selected_vms(&connect_to_cluster().await?, power::wake_vm).await,
            Self::Scale(scale) => scale.run_command(&connect_to_cluster().await?).await,
            Self::Autoscale(autoscale) => autoscale.run_command(&connect_to_cluster().await?).await,
            Self::Migrate(migrate) => migrate.run_command(&connect_to_cluster().await?).await,
            Self::AddVolume(add_volume) => add_volume.run_command(&connect_to_cluster().await?).await,
            Self::RemoveVolume(remove_volume) => remove_volume.run_command(&connect_to_cluster().await?).await,
            Self::MemoryDump(memory_dump) => memory_dump.run_command(&connect_to_cluster().await?).await,
            Self::Console(console) => console.run_command(&connect_to_cluster().await?).await,
            Self::Ssh(ssh) => ssh.run_command(&connect_to_cluster().await?).await,
            Self::Exec(exec) => exec.run_command(&connect_to_cluster().await?).await,
            Self::Cp(copy) => copy.run_command(&connect_to_cluster().await?).await,
            Self::Logs(logs) => logs.run_command(&connect_to_cluster().await?).await,
            Self::PortForward(port_forward) => port_forward.run_command(&connect_to_cluster().await?).await,
            Self::Vnc(vnc) => vnc.run_command(&connect_to_cluster().await?).await,
            Self::Screenshot(screenshot) => screenshot.run_command(&connect_to_cluster().await?).await,
            Self::Doctor(doctor) => doctor.run_command(&connect_to_cluster().await?).await,
            Self::Validate(validate) => validate.run_command(),
            Self::Convert(convert) => convert.run_command(connection.namespace.as_deref()),
        }
    }
}
