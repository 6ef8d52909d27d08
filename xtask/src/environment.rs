//! The environment variables that configure shells and tests to use a cluster.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::cluster::{Cluster, Machine};
use crate::process::build_root_command;
use crate::{cache, workspace};

pub fn get_directory(cluster: &Cluster) -> PathBuf {
    workspace::get_root().join("target").join(&cluster.name)
}

pub fn get_script_path(cluster: &Cluster) -> PathBuf {
    get_directory(cluster).join("env")
}

pub fn get_released_chart_path(cluster: &Cluster) -> PathBuf {
    get_directory(cluster).join("released-chart.tgz")
}

pub fn get_runner_root(cluster: &Cluster) -> PathBuf {
    get_directory(cluster).join("runner")
}

/// Returns the directory of symlinks to the plugin's binaries.
fn get_plugin_directory(cluster: &Cluster) -> PathBuf {
    get_directory(cluster).join("bin")
}

fn list_variables(cluster: &Cluster) -> Result<Vec<(&'static str, OsString)>> {
    Ok(vec![
        ("KUBECONFIG", cluster.get_kubeconfig_path().into()),
        ("KUBECACHEDIR", cluster.get_kubectl_cache_directory().into()),
        ("BELLOWS_XTASK", workspace::get_xtask_path().into()),
        ("BELLOWS_CACHE", cluster.cache.directory.clone().into()),
        ("BELLOWS_CLUSTER", cluster.name.clone().into()),
        ("BELLOWS_NETNS", cluster.get_namespace_path(Machine::ControlPlane, "net")?.into()),
        ("BELLOWS_AUDIT_LOG", cluster.get_audit_log_path().into()),
        ("BELLOWS_SHARED", cluster.get_shared_directory().into()),
        ("BELLOWS_RUNNER_ROOT", get_runner_root(cluster).into()),
        ("BELLOWS_RELEASED_CHART", get_released_chart_path(cluster).into()),
        ("BELLOWS_VM_NODES", cluster.has_vm_nodes().to_string().into()),
        ("BELLOWS_IP_FAMILY", cluster.read_ip_family()?.to_string().into()),
    ])
}

/// Returns a command that runs `program` with the variables set, as root so that it can enter the cluster's network
/// namespace.
pub fn build_test_command(cluster: &Cluster, program: &Path) -> Result<Command> {
    let inherited_path = env::var_os("PATH").unwrap_or_default();
    let search_path = env::join_paths(
        [get_plugin_directory(cluster), cluster.get_program_directory()]
            .into_iter()
            .chain(env::split_paths(&inherited_path)),
    )?;
    let variables = list_variables(cluster)?.into_iter().chain([("PATH", search_path)]);
    let mut command = build_root_command("env".as_ref());
    command.args(variables.map(|(variable_name, value)| format!("{variable_name}={}", value.display()))).arg(program);
    Ok(command)
}

/// Writes the variables for a shell to source, and links the plugin.
pub fn write_script(cluster: &Cluster) -> Result<()> {
    fs::create_dir_all(get_plugin_directory(cluster))?;
    for program in workspace::PLUGIN_PROGRAMS {
        let link_path = get_plugin_directory(cluster).join(program);
        fs::remove_file(&link_path).ok();
        symlink(workspace::get_binary_path(program), link_path)?;
    }
    let search_path = env::join_paths([get_plugin_directory(cluster), cluster.get_program_directory()])?;
    let mut script = format!("export PATH={}:\"$PATH\"\n", quote_for_shell(&search_path));
    for (variable_name, value) in list_variables(cluster)? {
        script += &format!("export {variable_name}={}\n", quote_for_shell(&value));
    }
    cache::write_file(&get_script_path(cluster), script)
}

pub fn remove_directory(cluster: &Cluster) -> Result<()> {
    let directory = get_directory(cluster);
    Ok(if directory.exists() { fs::remove_dir_all(directory) } else { Ok(()) }?)
}

fn quote_for_shell(text: &OsStr) -> String {
    format!("'{}'", text.to_string_lossy().replace('\'', r"'\''"))
}
