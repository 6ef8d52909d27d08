//! How an image's container gives the runner access to its root file system, without a copy.
//!
//! The container runs the disk helper, which connects to the runner's socket and sends one byte with a descriptor of
//! its root directory, and then an [`ImageMetadata`] as one line. After that it sends one byte for each signal that it
//! receives, with the signal's number. It runs until the runner closes the connection.

use serde::{Deserialize, Serialize};

use crate::runner_image::agent::ProcessContext;

/// The runner's mount point of the volume that it shares with every image's container.
pub const SHARED_DIRECTORY: &str = "/.bellows";
/// An image's container mounts that volume at a top-level directory with this prefix and a random suffix. If the path
/// were predictable, a `VOLUME` or a symlink in the image could replace the disk helper.
pub const MOUNT_DIRECTORY_PREFIX: &str = ".bellows-handover-";
/// The runner's socket, in the shared volume.
pub const SOCKET_FILE_NAME: &str = "handover.sock";
/// The runner's copy of the helper, in the shared volume. It is the command of an image's container.
pub const HELPER_FILE_NAME: &str = "disk-helper";
/// The path of the disk helper in the runner's image.
pub const HELPER_SOURCE_PATH: &str = "/usr/bin/bellows-disk-helper";

/// The values of [`ImageMetadata::image`] for the root disk and the kernel. Other images use their disk's name.
pub const ROOT_DISK_NAME: &str = crate::runner_image::agent::ROOT_DISK_NAME;
pub const KERNEL_IMAGE_NAME: &str = "guest.kernel";

#[derive(Debug, Serialize, Deserialize)]
pub struct ImageMetadata {
    pub image: String,
    /// The helper's process context, which the container runtime derived from the image's configuration.
    pub context: ProcessContext,
}
