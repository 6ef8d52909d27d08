//! The embedded cluster: a control plane and two nodes. Each machine is a container or, with
//! [`vm_nodes`], an emulated VM.
//!
//! Its state is a cache directory whose name is derived from the checkout's path. Each machine pivots into a
//! subdirectory, so its socket paths are short regardless of the cache's location.

mod addons;
pub mod cgroups;
mod client;
mod components;
mod dns;
mod handle;
mod init;
mod ip_family;
mod loop_devices;
mod machine;
mod mounts;
mod multus;
mod network;
mod paths;
mod pki;
pub mod privileged;
mod provision;
mod storage;
mod vm_init;
mod vm_nodes;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::handle::Cluster;
use self::handle::START_TIMEOUT;
pub use self::ip_family::IpFamily;
pub use self::machine::Machine;
use crate::process::{RunCommand, map_in_parallel, retry_until_ok};
use crate::progress::log_step;

impl Cluster {
    /// Starts the machines that are not running. If the control plane is down, the cluster is recreated, and
    /// `use_vm_nodes` and `ip_family` apply to it. VM nodes run only containerd until [`Self::boot_vm_nodes`].
    pub fn start_machines(&self, use_vm_nodes: bool, ip_family: Option<IpFamily>) -> Result<()> {
        if self.read_pid(Machine::ControlPlane).is_none() {
            self.remove_machines()?;
            provision::create_cluster_directory(self, use_vm_nodes, ip_family.unwrap_or_default())?;
            log_step("Starting the control plane");
            self.build_privileged_command("power-on").arg(Machine::ControlPlane.to_string()).run_checked()?;
        }
        ensure!(
            self.has_vm_nodes() || !use_vm_nodes,
            "--vm-nodes: the running cluster has container nodes; remove it first with `cargo xtask down`"
        );
        let actual_family = self.read_ip_family()?;
        if let Some(ip_family) = ip_family {
            ensure!(
                ip_family == actual_family,
                "--ip-family {ip_family}: the running cluster is {actual_family}; remove it first with \
                 `cargo xtask down`"
            );
        }
        retry_until_ok("the API server to be ready", START_TIMEOUT, || {
            self.build_kubectl_command().args(["get", "--raw=/readyz"]).capture_stdout()
        })?;
        for node in Machine::NODES.into_iter().filter(|node| self.read_pid(*node).is_none()) {
            self.start_node(node)?;
        }
        addons::apply_objects(self)
    }

    pub fn has_vm_nodes(&self) -> bool {
        vm_nodes::has_boot_files(self)
    }

    /// Returns the factor by which timeouts are longer on this cluster's nodes.
    pub fn get_timeout_scale(&self) -> u32 {
        if self.has_vm_nodes() { 4 } else { 1 }
    }

    /// Replaces the container of each VM node that has not booted yet, keeping its files and images.
    pub fn boot_vm_nodes(&self) -> Result<()> {
        let is_pending = |node: &Machine| self.has_vm_nodes() && !vm_nodes::has_disk_image(self, *node);
        map_in_parallel(Machine::NODES.into_iter().filter(is_pending), |node| {
            log_step(format!("Creating the disk image of {node}"));
            self.build_privileged_command("create-disk-image").arg(node.to_string()).run_checked()?;
            self.start_node(node)
        })
        .map(drop)
    }

    pub fn remove_machines(&self) -> Result<()> {
        if self.directory.exists() { self.build_privileged_command("remove").run_checked() } else { Ok(()) }
    }

    pub fn start_node(&self, node: Machine) -> Result<()> {
        if self.read_pid(node).is_none() {
            log_step(format!("Starting {node}"));
            self.build_privileged_command("power-on").arg(node.to_string()).run_checked()?;
        }
        self.route_services()
    }

    pub fn stop_node(&self, node: Machine) -> Result<()> {
        self.build_privileged_command("power-off").arg(node.to_string()).run_checked()?;
        self.route_services()
    }

    /// The control plane has no kube-proxy, so it reaches Services through a running node.
    fn route_services(&self) -> Result<()> {
        let Some(node) = self.iter_running_nodes().next() else { return Ok(()) };
        self.read_ip_family()?.list_versions().iter().try_for_each(|&version| {
            let gateway = node.get_address(version).to_string();
            let route_command = ["ip", "route", "replace", version.get_service_cidr(), "via", &gateway];
            self.build_exec_command(Machine::ControlPlane).args(route_command).run_checked()
        })
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        retry_until_ok("the nodes to be ready", START_TIMEOUT * self.get_timeout_scale(), || {
            let nodes = self.list_nodes()?;
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            let conditions = nodes.iter().flat_map(|node| node["status"]["conditions"].as_array()).flatten();
            let ready_node_count = conditions.filter(|condition| is_ready(condition)).count();
            ensure!(
                ready_node_count >= Machine::NODES.len(),
                "only {ready_node_count} of {} nodes are ready",
                Machine::NODES.len()
            );
            Ok(())
        })
    }

    pub fn wait_for_containerd(&self) -> Result<()> {
        map_in_parallel(self.iter_running_nodes(), |node| {
            retry_until_ok(&format!("the containerd socket on {node}"), START_TIMEOUT, || {
                self.build_exec_command(node).args(["test", "-S", "/run/containerd/containerd.sock"]).capture_stdout()
            })
        })?;
        Ok(())
    }
}
