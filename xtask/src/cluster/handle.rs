//! A handle to one cluster: the paths of its state, its machines' PIDs, and commands that run against it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use nix::unistd::Pid;
use serde_json::Value;

use super::ip_family::IpFamily;
use super::machine::Machine;
use super::paths::AUDIT_LOG_PATH;
use crate::cache::{self, Cache};
use crate::process::{RunCommand, build_root_command};
use crate::workspace;

pub const START_TIMEOUT: Duration = Duration::from_secs(180);

pub struct Cluster {
    pub cache: Cache,
    pub name: String,
    /// Unique on the host.
    pub(super) id: String,
    pub(super) directory: PathBuf,
}

impl Cluster {
    pub fn new(cache: Cache, name: &str) -> Self {
        let id = format!(
            "{name}-{}",
            cache::compute_short_digest(format!("{:?}", (workspace::get_root(), &cache.directory)).as_bytes())
        );
        Self { directory: cache.directory.join("clusters").join(&id), cache, name: name.into(), id }
    }

    /// Returns a lock that prevents other commands from starting, changing or removing this cluster.
    pub fn acquire_lock(&self) -> Result<File> {
        cache::lock_file(&self.directory.with_added_extension("lock"))
    }

    /// Returns the IP family with which the cluster was created.
    pub fn read_ip_family(&self) -> Result<IpFamily> {
        let path = self.get_ip_family_path();
        let ip_family = fs::read_to_string(&path).ok().and_then(|name| IpFamily::from_str(&name, false).ok());
        ip_family.with_context(|| {
            format!("cannot read an IP family from {}; remove the cluster with `cargo xtask down`", path.display())
        })
    }

    pub(super) fn get_ip_family_path(&self) -> PathBuf {
        self.directory.join("ip-family")
    }

    /// Returns the Node objects of the two nodes.
    pub fn list_nodes(&self) -> Result<Vec<Value>> {
        let [first_node_name, second_node_name] = Machine::NODES.map(|node| node.to_string());
        self.list_objects(&["nodes", &first_node_name, &second_node_name])
    }

    /// Returns the items that `kubectl get` lists for `arguments`.
    pub fn list_objects(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let mut object_list: Value = serde_json::from_slice(
            &self.build_kubectl_command().args(["get", "-ojson"]).args(arguments).capture_stdout()?,
        )?;
        Ok(serde_json::from_value(object_list["items"].take())?)
    }

    pub fn iter_running_nodes(&self) -> impl Iterator<Item = Machine> {
        Machine::NODES.into_iter().filter(|node| self.read_pid(*node).is_some())
    }

    /// Returns a command that runs the arguments appended to it as root on `machine`.
    pub fn build_exec_command(&self, machine: Machine) -> Command {
        let mut command = self.build_privileged_command("exec");
        command.args([&machine.to_string(), "--"]);
        command
    }

    pub fn build_kubectl_command(&self) -> Command {
        self.build_client_command("kubectl")
    }

    pub fn build_helm_command(&self) -> Command {
        self.build_client_command("helm")
    }

    fn build_client_command(&self, program: &str) -> Command {
        let mut command = Command::new(self.get_program_directory().join(program));
        command.env("KUBECONFIG", self.get_kubeconfig_path()).env("KUBECACHEDIR", self.get_kubectl_cache_directory());
        command.current_dir(workspace::get_root());
        command
    }

    pub(super) fn build_privileged_command(&self, action: &str) -> Command {
        let mut command = build_root_command(workspace::get_xtask_path());
        command.arg("--cache").arg(&self.cache.directory);
        command.args(["--cluster", &self.name, "as-root", action]);
        command
    }

    /// A machine's PID 1 holds a lock on its PID file, so a stale PID from a crash or a reboot is ignored.
    pub(super) fn read_pid(&self, machine: Machine) -> Option<Pid> {
        let file = File::open(self.get_pid_path(machine)).ok()?;
        file.try_lock_shared().err()?;
        std::io::read_to_string(file).ok()?.parse().ok().map(Pid::from_raw)
    }

    pub fn require_running(&self, machine: Machine) -> Result<Pid> {
        self.read_pid(machine).with_context(|| format!("{machine} is not running: start it with `cargo xtask up`"))
    }

    pub fn get_namespace_path(&self, machine: Machine, namespace_type: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/ns/{namespace_type}", self.require_running(machine)?).into())
    }

    pub(super) fn open_namespace(&self, machine: Machine, namespace_type: &str) -> Result<File> {
        let namespace_path = self.get_namespace_path(machine, namespace_type)?;
        File::open(&namespace_path).with_context(|| format!("cannot open {}", namespace_path.display()))
    }

    /// Returns the log file of each component that has created one.
    pub fn list_log_files(&self) -> Vec<PathBuf> {
        let entries =
            Machine::ALL.into_iter().flat_map(|machine| fs::read_dir(self.get_root_directory(machine).join("var/log")));
        let paths = entries.flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")).collect()
    }

    pub fn get_audit_log_path(&self) -> PathBuf {
        self.get_root_directory(Machine::ControlPlane).join(AUDIT_LOG_PATH)
    }

    pub fn get_kubeconfig_path(&self) -> PathBuf {
        self.directory.join("kubeconfig")
    }

    pub fn get_kubectl_cache_directory(&self) -> PathBuf {
        self.directory.join("kubectl")
    }

    /// Returns the directory that contains kubectl and Helm.
    pub fn get_program_directory(&self) -> PathBuf {
        self.get_software_directory().join("kubernetes")
    }

    /// Returns the directory that is mounted at /shared on every machine.
    pub fn get_shared_directory(&self) -> PathBuf {
        self.directory.join("shared")
    }

    pub(super) fn get_software_directory(&self) -> PathBuf {
        self.directory.join("software")
    }

    pub(super) fn get_root_directory(&self, machine: Machine) -> PathBuf {
        self.directory.join(machine.to_string())
    }

    pub(super) fn get_pid_path(&self, machine: Machine) -> PathBuf {
        self.get_root_directory(machine).with_extension("pid")
    }

    pub(super) fn get_cgroups_path(&self, machine: Machine) -> PathBuf {
        self.get_root_directory(machine).with_extension("cgroups")
    }
}
