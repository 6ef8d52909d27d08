//! `cp`: runs the user's `scp`, with this program as its SSH transport.

use std::env;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::cluster::Cluster;
use crate::guest::{self, GuestArguments, SSH_HOST, StartupTimeout};
use crate::selection;

/// Passes the JSON command line of the runner's `ssh` to the process that scp starts.
const TRANSPORT_ENV: &str = "KUBECTL_VM_TRANSPORT";

#[derive(clap::Args)]
pub struct Copy {
    /// Files or directories, each as PATH or VM:PATH
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// The destination, as VM:PATH or PATH
    destination: String,
    #[command(flatten)]
    startup_timeout: StartupTimeout,
}

/// Splits `VM:PATH`. As with scp, `./a:b` is a local file.
fn parse_remote_path(location: &str) -> Option<(&str, &str)> {
    location.split_once(':').filter(|(vm_name, _)| !vm_name.is_empty() && !vm_name.contains('/'))
}

impl Copy {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let source_vm_names: Vec<_> =
            self.sources.iter().map(|source| parse_remote_path(source).map(|(vm_name, _)| vm_name)).collect();
        ensure!(
            source_vm_names.iter().all(|vm_name| *vm_name == source_vm_names[0]),
            "the sources {:?} must all be local, or all in one VM",
            self.sources
        );
        let vm_name = match (source_vm_names[0], parse_remote_path(&self.destination)) {
            (Some(vm_name), None) | (None, Some((vm_name, _))) => selection::parse_vm_name(vm_name)?,
            _ => {
                bail!("either the sources {:?} or the destination {:?} must be VM:PATH", self.sources, self.destination)
            }
        };
        let ssh_arguments = GuestArguments { vm_name, startup_timeout: self.startup_timeout }
            .wait_for_guest(cluster)
            .await?
            .build_ssh_arguments(&["--stdin"])?;
        let locations = self.sources.iter().chain([&self.destination]);
        let locations = locations.map(|location| {
            parse_remote_path(location).map_or(location.clone(), |(_, path)| format!("{SSH_HOST}:{path}"))
        });
        let mut scp_command = Command::new("scp");
        scp_command
            .env(TRANSPORT_ENV, serde_json::to_string(&ssh_arguments)?)
            .args(["-r", "-p", "-S"])
            .arg(env::current_exe()?);
        guest::exec_command(scp_command.arg("--").args(locations))
    }
}

/// Runs the runner's `ssh` with this program's arguments, if scp started this program.
pub fn run_as_transport() -> Option<Result<i32>> {
    let arguments_json = env::var(TRANSPORT_ENV).ok()?;
    let exec_ssh =
        |arguments: Vec<String>| guest::exec_command(guest::build_command(&arguments).args(env::args_os().skip(1)));
    Some(serde_json::from_str(&arguments_json).map_err(Into::into).and_then(exec_ssh))
}
