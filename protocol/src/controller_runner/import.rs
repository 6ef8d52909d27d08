//! The job spec of `bellows-runner import`, and the format of its progress output.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// The emptyDir that stores a qcow2 image until it is converted.
pub const SCRATCH_DIRECTORY: &str = "/vm/run";
/// The keys that are read from the user's Secret, which is the pod's first pull secret.
pub const USERNAME_KEY: &str = "username";
pub const PASSWORD_KEY: &str = "password";
pub const CA_CERTIFICATE_KEY: &str = "ca.crt";
pub const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";
/// The prefix of each log line that reports how much of the source has been read.
pub const PROGRESS_PREFIX: &str = "Progress: ";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    pub origin: Origin,
    /// The name of the user's Secret.
    pub secret: Option<String>,
    /// Whether the PVC's `volumeMode` is `Block`.
    #[serde(rename = "block")]
    pub is_block_device: bool,
    /// The maximum size of the disk on a file system. A device has its own size.
    #[serde(rename = "bytes")]
    pub capacity_bytes: u64,
    /// Whether an existing disk on the volume may be overwritten.
    pub overwrite: bool,
    /// Whether the volume was provisioned for this DataVolume, so that any existing content can be discarded.
    #[serde(default)]
    pub is_new: bool,
    /// The setting `allowedLinkLocalAddresses`.
    #[serde(default)]
    pub allowed_link_local_addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Blank,
    Http {
        url: String,
        checksum: Option<String>,
    },
    Registry {
        url: String,
    },
    /// A `serve-disk` pod with the same certificate.
    Peer {
        uid: String,
        address: SocketAddr,
        #[serde(rename = "claim")]
        pvc_name: String,
    },
}
