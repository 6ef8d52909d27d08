//! `cargo xtask`: the embedded cluster, images, tests and generated files.

mod cache;
mod chart;
mod cluster;
mod debian;
mod demo;
mod dist;
mod environment;
mod guest_images;
mod image_store;
mod images;
mod interrupt;
mod kubernetes;
mod node_software;
mod preflight;
mod process;
mod progress;
mod released;
mod rollout;
mod suite;
mod up;
mod workspace;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::cache::Cache;
use crate::cluster::{Cluster, IpFamily, Machine, privileged};
use crate::guest_images::GuestImageSet;
use crate::process::RunCommand;
use crate::progress::log_step;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, runs and tests Bellows on an embedded Kubernetes cluster")]
struct Arguments {
    /// The directory for downloads and cluster state [default: $XDG_CACHE_HOME/bellows]
    #[arg(long = "cache", env = "BELLOWS_CACHE", value_name = "DIR")]
    cache_directory: Option<PathBuf>,
    /// Which of this checkout's clusters to use
    #[arg(long = "cluster", env = "BELLOWS_CLUSTER", value_name = "CLUSTER")]
    #[arg(default_value = "dev", value_parser = ["dev", "test", "secondary"])]
    cluster_name: String,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Boot a VM, scale it up and down, and show the size that the guest reports
    Demo,
    /// Run every test, on a cluster that is started and removed for it
    Test(suite::Selection),
    /// Run the benchmarks, or the one named
    Bench {
        #[arg(value_name = "NAME", trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Fetch, build, start and install everything that is missing or stale
    Up {
        /// Start the cluster, but neither build nor install Bellows
        #[arg(long = "bare")]
        is_bare: bool,
        /// Install the existing binaries without rebuilding them
        #[arg(long = "no-build", conflicts_with = "is_bare")]
        skip_build: bool,
        /// Make the nodes of a new cluster emulated VMs, which have KVM, vhost-net, cgroup v2 and an IOMMU
        #[arg(long = "vm-nodes")]
        use_vm_nodes: bool,
        /// The address families of a new cluster's nodes, pods and Services [default: dual-stack]
        #[arg(long)]
        ip_family: Option<IpFamily>,
        /// Also load these guest images, which is faster before VM nodes boot than after
        #[arg(long = "guests", value_name = "IMAGE_SET", value_delimiter = ',')]
        guest_images: Vec<GuestImageSet>,
    },
    /// Remove the cluster and its workloads
    Down,
    /// Load an OCI or Docker image archive on every node
    Load {
        #[arg(value_name = "FILE")]
        archive_path: PathBuf,
    },
    /// Build the guest images that tests or benchmarks use, and load them on every node
    Guests { image_set: GuestImageSet },
    /// Stop or start a node, or run a command on it
    #[command(subcommand)]
    Node(NodeTask),
    /// Write the CRDs and the API reference
    Generate {
        /// Write nothing, and fail if they are out of date
        #[arg(long = "check")]
        is_check_only: bool,
    },
    /// Build the chart package, the image archives and the plugin
    Dist(dist::Options),
    #[command(subcommand, hide = true)]
    AsRoot(privileged::Action),
}

#[derive(Subcommand)]
enum NodeTask {
    /// Power off a node without shutting it down
    Stop {
        #[arg(value_name = "NAME")]
        machine: Machine,
    },
    /// Boot a stopped node from its existing disk
    Start {
        #[arg(value_name = "NAME")]
        machine: Machine,
    },
    /// Run a command as root on a node or on the control plane
    Exec {
        #[arg(value_name = "NAME")]
        machine: Machine,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    progress::start_clock();
    match run_task(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_task(arguments: Arguments) -> Result<()> {
    let cache =
        Cache { directory: path::absolute(arguments.cache_directory.map_or_else(Cache::get_default_directory, Ok)?)? };
    let cluster = Cluster::new(cache, &arguments.cluster_name);
    match arguments.task {
        Task::Demo => demo::run_demo(&cluster),
        Task::Test(selection) => suite::run_suite(cluster.cache, &selection),
        Task::Bench { arguments } => {
            workspace::build_binaries(&["bellows-bench"])?;
            up::build_and_install(
                &cluster,
                &up::Options { guest_images: vec![GuestImageSet::Benchmarks], ..Default::default() },
            )?;
            let mut bench_command =
                environment::build_test_command(&cluster, &workspace::get_binary_path("bellows-bench"))?;
            bench_command.current_dir(workspace::get_root()).args(arguments).run_checked()
        }
        Task::Up { is_bare, skip_build, use_vm_nodes, ip_family, guest_images } => {
            let options = up::Options { use_vm_nodes, ip_family, guest_images };
            match (is_bare, skip_build) {
                (true, _) => up::start_bare_cluster(&cluster, &options),
                (_, true) => up::install_last_build(&cluster, &options),
                _ => up::build_and_install(&cluster, &options),
            }?;
            log_step(format!("Ready. For kubectl and helm: . {}", environment::get_script_path(&cluster).display()));
            Ok(())
        }
        Task::Down => up::remove_cluster(&cluster),
        Task::Load { archive_path } => image_store::load_archive(&cluster, &archive_path),
        Task::Guests { image_set } => guest_images::load_guest_images(&cluster, image_set),
        Task::Node(task) => run_node_task(&cluster, task),
        Task::Generate { is_check_only } => {
            workspace::build_binaries(&["bellows-generate"])?;
            Command::new(workspace::get_binary_path("bellows-generate"))
                .arg(workspace::get_root())
                .args(is_check_only.then_some("--check"))
                .run_checked()
        }
        Task::Dist(options) => dist::build_distribution(&cluster.cache, options),
        Task::AsRoot(action) => action.run_action(&cluster),
    }
}

fn run_node_task(cluster: &Cluster, task: NodeTask) -> Result<()> {
    if let NodeTask::Stop { machine } | NodeTask::Start { machine } = task {
        ensure!(Machine::NODES.contains(&machine), "{machine} is not a node: use `up` and `down`");
        cluster.require_running(Machine::ControlPlane)?;
    }
    match task {
        NodeTask::Stop { machine } => cluster.acquire_lock().and_then(|_lock| cluster.stop_node(machine)),
        NodeTask::Start { machine } => cluster.acquire_lock().and_then(|_lock| cluster.start_node(machine)),
        NodeTask::Exec { machine, command } => Err(cluster.build_exec_command(machine).args(command).exec().into()),
    }
}
