//! The API client of the components that are part of xtask.

use std::process::Command;

use super::paths::{CONFIG_DIRECTORY, PROGRAM_SEARCH_PATH};

/// Returns a command that runs on a machine, with the credentials of `component_name`.
pub fn build_kubectl_command(component_name: &str) -> Command {
    let mut kubectl = Command::new("kubectl");
    kubectl
        .env("PATH", PROGRAM_SEARCH_PATH)
        .args([&format!("--kubeconfig={CONFIG_DIRECTORY}/{component_name}.conf"), "--cache-dir=/run/kubectl"]);
    kubectl
}
