//! The default StorageClass and its provisioner, which runs on the control plane and creates `local` volumes.

mod backend;
mod plan;
mod provisioner;
mod quantity;

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::backend::Backend;
pub use self::provisioner::run_provisioner;
use super::paths::XTASK_DIRECTORY;
use crate::workspace;

/// The name of the program and of its Kubernetes user.
pub const PROGRAM_NAME: &str = "volume-provisioner";
const PROVISIONER_NAME: &str = "bellows.test/local";

pub fn install_provisioner(root_directory: &Path) -> Result<()> {
    let program_directory = root_directory.join(&XTASK_DIRECTORY[1..]);
    fs::create_dir_all(&program_directory)?;
    Ok(fs::copy(workspace::get_xtask_path(), program_directory.join(PROGRAM_NAME)).map(drop)?)
}

pub fn build_command_line(has_vm_nodes: bool) -> String {
    let backend = if has_vm_nodes { "directory" } else { "loop-device" };
    format!("{PROGRAM_NAME} --cache=/ as-root provision-volumes {backend}")
}

pub fn build_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": PROVISIONER_NAME,
        "allowVolumeExpansion": true,
    })
}
