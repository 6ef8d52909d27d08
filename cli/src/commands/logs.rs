//! `logs`: prints the runner container's log.

use anyhow::{Context, Result};
use bellows_shared::vm::{LastExit, VirtualMachine};

use crate::cluster::Cluster;
use crate::guest::{self, Guest, KUBECTL_SPAWN_ERROR};
use crate::{output, selection};

#[derive(clap::Args)]
pub struct Logs {
    /// The VM
    #[arg(value_name = "VM", value_parser = selection::parse_vm_name)]
    vm_name: String,
    /// Streams the log, across migrations
    #[arg(short, long)]
    follow: bool,
    /// Prints the log tail of the previous run, which the VM's status keeps unless that run stopped cleanly
    #[arg(short = 'p', long = "previous", conflicts_with_all = ["follow", "max_age", "timestamps"])]
    prints_previous_run: bool,
    /// Prints only the last LINES lines
    #[arg(long = "tail", value_name = "LINES")]
    tail_line_count: Option<u32>,
    /// Prints only lines newer than this duration, such as 10m
    #[arg(long = "since", value_name = "DURATION")]
    max_age: Option<String>,
    /// Prefixes each line with its timestamp
    #[arg(long)]
    timestamps: bool,
}

impl Logs {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let vm: VirtualMachine = cluster.get_api().get(&self.vm_name).await?;
        let last_exit = vm.status.as_ref().and_then(|status| status.last_exit.as_deref());
        if self.prints_previous_run {
            output::print_stdout(self.get_previous_log(last_exit)?);
            return Ok(0);
        }
        let mut guest = Guest::from_vm(cluster, &vm).with_context(|| {
            let exit_description = last_exit.map(|exit| {
                let hint = if exit.log_tail.is_some() { "; --previous prints its last output" } else { "" };
                output::sanitize_text(&format!("; its last run ended with {}: {}{hint}", exit.reason, exit.message))
            });
            format!("cannot read the log: VM {} has no pod{}", self.vm_name, exit_description.unwrap_or_default())
        })?;
        let since_flag = self.max_age.as_ref().map(|max_age| format!("--since={max_age}"));
        let mut initial_flags: Vec<_> = self
            .tail_line_count
            .map(|line_count| format!("--tail={line_count}"))
            .into_iter()
            .chain(since_flag)
            .collect();
        loop {
            let flags = [format!("--follow={}", self.follow), format!("--timestamps={}", self.timestamps)];
            let mut logs_command = guest::build_command(&guest.build_kubectl_arguments("logs", &[]));
            logs_command.args(flags).args(std::mem::take(&mut initial_flags));
            let exit_status =
                tokio::process::Command::from(logs_command).status().await.context(KUBECTL_SPAWN_ERROR)?;
            let migrated_guest = if self.follow { guest.find_migration_target().await } else { None };
            let Some(migrated_guest) = migrated_guest else { return Ok(exit_status.code().unwrap_or(1)) };
            output::print_note(format!("{} has migrated to pod {}.", self.vm_name, migrated_guest.pod_name));
            guest = migrated_guest;
        }
    }

    fn get_previous_log(&self, last_exit: Option<&LastExit>) -> Result<String> {
        let exit = last_exit.with_context(|| format!("{} has no previous run", self.vm_name))?;
        let log_tail = exit.log_tail.as_deref().with_context(|| {
            format!("{} has no log of its previous run, which ended with {}", self.vm_name, exit.reason)
        })?;
        let lines: Vec<_> = log_tail.split_inclusive('\n').collect();
        let start_index = self.tail_line_count.map_or(0, |line_count| lines.len().saturating_sub(line_count as usize));
        Ok(lines[start_index..].concat())
    }
}
