//! The paths, environment variables and job specs that the controller puts into runner pods and helper pods.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub const RUNNER_BINARY: &str = "/usr/bin/bellows-runner";
/// The emptyDir for the guest's ephemeral disks.
pub const DISKS_DIRECTORY: &str = "/vm/images";
/// The mount point of the Secret with the runner's certificate.
pub const CREDENTIALS_DIRECTORY: &str = "/vm/tls";
/// The mount point of the Secret with the guest's SSH key.
pub const SSH_KEYS_DIRECTORY: &str = "/vm/ssh";
/// Contains a directory for each image pull secret.
pub const PULL_SECRETS_DIRECTORY: &str = "/vm/pull-secrets";
/// Contains the ConfigMaps and Secrets of disks.
pub const VOLUMES_DIRECTORY: &str = "/vm/mounts";

/// The files of a cloud-init disk's volume.
pub const USER_DATA_FILE_NAME: &str = "userdata";
pub const NETWORK_DATA_FILE_NAME: &str = "networkdata";

/// The default size of a disk that is built from a plain image.
pub const DEFAULT_DISK_BYTES: u64 = 10 << 30;

/// Returns the maximum virtual size of a writable disk from an image, given the declared `size_bytes`. The pod's
/// ephemeral storage limit is set before the image's size is known.
pub fn compute_overlay_limit(size_bytes: Option<u64>) -> u64 {
    size_bytes.unwrap_or(0).max(DEFAULT_DISK_BYTES)
}

/// Returns the directory with a disk's ConfigMap or Secret.
pub fn get_volume_directory(disk_name: &str, mount_path: Option<&str>) -> String {
    mount_path
        .map_or_else(|| format!("{VOLUMES_DIRECTORY}/.disks/{disk_name}"), |path| format!("{VOLUMES_DIRECTORY}{path}"))
}

/// The environment variable with a runner's initial [`Devices`](crate::controller_runner::devices::Devices), as JSON.
pub const DEVICES_ENV: &str = "BELLOWS_DEVICES";
/// The environment variable with a helper pod's job spec, as JSON.
pub const JOB_SPEC_ENV: &str = "BELLOWS_ERRAND";
/// The disk name that a helper pod passes to [`get_pvc_path`].
pub const JOB_DISK_NAME: &str = "disk";
/// The port on which `serve-disk` listens.
pub const DISK_PORT: u16 = 10809;
/// The disk image's file name on a Filesystem PVC.
pub const DISK_FILE: &str = "disk.img";

/// Returns the path of a disk's PVC: its device node if `is_block_device`, else its mount point.
pub fn get_pvc_path(disk_name: &str, is_block_device: bool) -> String {
    format!("{}/claims/{disk_name}", if is_block_device { "/dev" } else { "/vm" })
}

/// The job spec of `bellows-runner serve-disk`, which serves a PVC's disk to peers with the same certificate.
///
/// An attachment pod runs the image of the runner that it serves, so this format crosses versions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServeDisk {
    pub uid: String,
    /// The PVC's name. The client checks it, so that it cannot open the wrong disk if another helper pod reuses the
    /// address.
    #[serde(rename = "claim")]
    pub pvc_name: String,
    #[serde(rename = "block")]
    pub is_block_device: bool,
    /// The maximum size of the [`DISK_FILE`], which is created or grown unless `read_only` is set.
    #[serde(rename = "bytes")]
    pub capacity_bytes: u64,
    pub read_only: bool,
    pub format_if_blank: bool,
    /// Whether the volume is newly provisioned and unused, and so has arbitrary content.
    #[serde(default)]
    pub is_new: bool,
    /// Whether the volume has contained a disk, so that a missing [`DISK_FILE`] is an error.
    #[serde(default)]
    pub has_disk: bool,
    /// Whether the guest mounts a disk that has had a file system, so that a blank disk is an error.
    #[serde(default)]
    pub expects_file_system: bool,
    pub cache: CacheMode,
    #[serde(default)]
    pub transport: DiskTransport,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskTransport {
    /// A read-only NBD export, for a clone's importer on any node.
    #[default]
    Nbd,
    /// The open disk, passed through the node agent to a runner on the same node.
    Descriptor,
}

/// The job spec of `bellows-runner dump`, which writes a guest's memory to a PVC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dump {
    pub uid: String,
    /// The control port of the VM's runner.
    pub runner: SocketAddr,
    pub file_name: String,
    /// The free space that the dump requires.
    #[serde(rename = "bytes")]
    pub required_bytes: u64,
}

/// How a PVC's disk uses the node's page cache. A flush is honoured in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheMode {
    /// Bypasses the page cache with `O_DIRECT`, if the volume supports that.
    #[default]
    None,
    WriteThrough,
    WriteBack,
}
