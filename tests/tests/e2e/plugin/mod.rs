//! `kubectl vm`, run through kubectl by a user who has only the role `edit` in one namespace.

mod display;
mod doctor;
mod lifecycle;
mod migration;
mod stopped_vms;
mod terminal;

use std::process::Stdio;

use bellows_tests::cluster::run_command;
use bellows_tests::{Output, Sandbox, Vm, get_timeout};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

struct User {
    sandbox: Sandbox,
}

impl User {
    async fn new(name_prefix: &str) -> Self {
        let sandbox = Sandbox::new(name_prefix).await;
        sandbox
            .run_kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", "--user", &sandbox.name])
            .await
            .unwrap_stdout();
        Self { sandbox }
    }

    /// Builds kubectl's arguments, with the namespace and the impersonated user.
    fn build_arguments<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        [&["vm", "-n", &self.sandbox.name, "--as", &self.sandbox.name], arguments].concat()
    }

    fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(self.build_arguments(arguments)).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn run_with_input(&self, arguments: &[&str], input: &str) -> Output {
        let command_result =
            timeout(get_timeout(), run_command("kubectl", &self.build_arguments(arguments), input)).await;
        command_result.unwrap_or_else(|_| panic!("kubectl vm {arguments:?} timed out after {:?}", get_timeout()))
    }

    /// Runs the plugin with `command_line` split at spaces.
    async fn try_run_command(&self, command_line: &str) -> Output {
        self.run_with_input(&command_line.split(' ').collect::<Vec<_>>(), "").await
    }

    async fn run_command(&self, command_line: &str) -> String {
        self.try_run_command(command_line).await.unwrap_stdout()
    }

    async fn assert_fails_with(&self, command_line: &str, expected_message: &str) {
        let command_result = self.try_run_command(command_line).await;
        assert!(
            !command_result.success && command_result.stderr.contains(expected_message),
            "{command_line}: {command_result:?}"
        );
    }

    /// Starts a command that runs until the returned value is dropped.
    fn spawn_command(&self, command_line: &str) -> BackgroundCommand {
        let mut child =
            self.build_command(&command_line.split(' ').collect::<Vec<_>>()).stdout(Stdio::piped()).spawn().unwrap();
        BackgroundCommand { stdout_lines: BufReader::new(child.stdout.take().unwrap()).lines(), _child: child }
    }

    fn get_vm(&self, vm_name: &str) -> Vm {
        Vm { name: vm_name.into(), api: self.sandbox.get_api(), pods: self.sandbox.get_api() }
    }
}

struct BackgroundCommand {
    stdout_lines: Lines<BufReader<ChildStdout>>,
    _child: Child,
}

impl BackgroundCommand {
    async fn wait_for_line(&mut self, expected_text: &str) -> String {
        loop {
            let line = timeout(get_timeout(), self.stdout_lines.next_line())
                .await
                .unwrap_or_else(|_| {
                    panic!("stdout was idle for {:?} before a line with {expected_text:?}", get_timeout())
                })
                .unwrap()
                .unwrap_or_else(|| panic!("stdout closed before a line with {expected_text:?}"));
            if line.contains(expected_text) {
                return line;
            }
        }
    }

    /// Returns the local address on which a forwarding command listens.
    async fn wait_for_address(&mut self) -> String {
        self.wait_for_line("Forwarding from").await.split(' ').nth(2).unwrap().into()
    }
}

/// Splits the row at `row_index` of `table` into its columns.
fn split_row(table: &str, row_index: usize) -> Vec<&str> {
    table
        .lines()
        .nth(row_index)
        .unwrap_or_else(|| panic!("the table has no row {row_index}: {table}"))
        .split_whitespace()
        .collect()
}
