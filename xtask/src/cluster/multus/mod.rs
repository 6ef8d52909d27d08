//! A mock of Multus and its dynamic networks controller. It implements the Network Plumbing Working Group's
//! annotations, and calls the real CNI plugins.
//!
//! It runs on each node in two modes: as the last CNI plugin of every pod, and as a daemon that watches running pods.

mod definitions;
mod delegate;
mod sandbox;
mod selection;

use std::fs::{self, Permissions};
use std::io::{BufReader, stdin};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Stdio;
use std::{env, process};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

pub use self::definitions::build_objects;
use self::sandbox::{PodPhase, Sandbox};
use super::client::build_kubectl_command;
use super::paths::{CNI_DIRECTORY, DEBIAN_CNI_DIRECTORY};
use crate::cache::write_file;
use crate::workspace;

/// The name of the program, of its CNI plugin type and of its Kubernetes user.
pub const PLUGIN_NAME: &str = "multus-mock";
/// With this capability, containerd passes a pod's annotations, so a pod with no networks needs no API request.
const ANNOTATIONS_CAPABILITY: &str = "io.kubernetes.cri.pod-annotations";

pub fn install_plugin(root_directory: &Path) -> Result<()> {
    let plugin_directory = root_directory.join(&CNI_DIRECTORY[1..]);
    // A CNI plugin is run with no arguments, so the shebang line supplies them.
    write_file(
        &plugin_directory.join(PLUGIN_NAME),
        format!("#!/usr/bin/env -S {CNI_DIRECTORY}/xtask --cache=/ as-root multus\n"),
    )?;
    fs::set_permissions(plugin_directory.join(PLUGIN_NAME), Permissions::from_mode(0o755))?;
    fs::copy(workspace::get_xtask_path(), plugin_directory.join("xtask"))?;
    for plugin in ["host-local", "loopback", "ptp", "tuning"] {
        symlink(Path::new(DEBIAN_CNI_DIRECTORY).join(plugin), plugin_directory.join(plugin))?;
    }
    Ok(())
}

/// Returns this plugin's entry in the pod network's CNI configuration list.
pub fn build_plugin_config() -> Value {
    json!({"type": PLUGIN_NAME, "capabilities": {ANNOTATIONS_CAPABILITY: true}})
}

pub fn run_plugin_or_daemon() -> Result<()> {
    let Ok(cni_command) = env::var("CNI_COMMAND") else { return watch_pods() };
    if let Err(error) = handle_cni_command(&cni_command) {
        println!("{}", json!({"cniVersion": "1.0.0", "code": 999, "msg": format!("{error:#}")}));
        process::exit(1);
    }
    Ok(())
}

fn handle_cni_command(cni_command: &str) -> Result<()> {
    let request: Value = serde_json::from_reader(stdin().lock())?;
    match cni_command {
        "ADD" => {
            let mut sandbox = Sandbox::create_record(&request["prevResult"])?;
            sandbox.reconcile_networks(&request["runtimeConfig"][ANNOTATIONS_CAPABILITY], PodPhase::Starting)?;
            println!("{}", request["prevResult"]);
            Ok(())
        }
        "DEL" => Sandbox::remove_record(),
        unknown_command => bail!("{PLUGIN_NAME} does not support the CNI command {unknown_command}"),
    }
}

/// Returns when the watch terminates. The node's init restarts the daemon, and the new watch lists every pod again.
fn watch_pods() -> Result<()> {
    let watch_path =
        format!("/api/v1/pods?watch=true&fieldSelector=spec.nodeName={}", nix::unistd::gethostname()?.display());
    let mut watch_process =
        build_kubectl_command(PLUGIN_NAME).args(["get", "--raw", &watch_path]).stdout(Stdio::piped()).spawn()?;
    let events = BufReader::new(watch_process.stdout.take().context("kubectl has no stdout pipe")?);
    for event in serde_json::Deserializer::from_reader(events).into_iter::<Value>() {
        let pod_metadata = &event?["object"]["metadata"];
        if let Some(mut sandbox) =
            Sandbox::load_record(pod_metadata["uid"].as_str().context("the watch event has no pod UID")?)?
            && let Err(error) = sandbox.reconcile_networks(&pod_metadata["annotations"], PodPhase::Running)
        {
            eprintln!(
                "cannot reconcile the networks of pod {} in {}: {error:#}",
                pod_metadata["name"], pod_metadata["namespace"]
            );
        }
    }
    Ok(watch_process.wait().map(drop)?)
}
