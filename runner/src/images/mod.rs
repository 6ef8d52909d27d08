//! Users' container images, received as descriptors from the disk helpers in their containers. Their content is
//! untrusted.

mod stop_signal;

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bellows_protocol::agent::ProcessContext;
use bellows_protocol::descriptor_passing::receive_with_descriptors;
use bellows_protocol::handover::{self, ImageMetadata};
use bellows_protocol::qmp::wire;
use bellows_shared::vm::VirtualMachineSpec;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use tokio::io::{BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};

pub use self::stop_signal::StopSignal;

pub struct ImageReceiver(UnixListener);

pub struct Images(BTreeMap<String, Image>);

pub struct Image {
    root_descriptor: OwnedFd,
    /// The image's user, environment and working directory.
    pub context: ProcessContext,
    /// A duplicate of the connection to the image's disk helper.
    helper_connection: OwnedFd,
}

impl ImageReceiver {
    /// Binds the socket, and then installs the disk helper at the path that the images' containers execute.
    pub fn listen() -> Result<Self> {
        let socket_path = Path::new(handover::SHARED_DIRECTORY).join(handover::SOCKET_FILE_NAME);
        let listener = UnixListener::bind(&socket_path)?;
        fs::set_permissions(&socket_path, Permissions::from_mode(0o666))?;
        let helper_path = socket_path.with_file_name(handover::HELPER_FILE_NAME);
        let partial_path = helper_path.with_extension("partial");
        fs::copy(handover::HELPER_SOURCE_PATH, &partial_path)?;
        fs::rename(partial_path, helper_path)?;
        Ok(Self(listener))
    }

    /// Receives every image that `spec` refers to. Has no timeout, as the duration of a pull is unbounded.
    /// A failed pull is reported in the pod's status.
    pub async fn receive_images(self, spec: &VirtualMachineSpec) -> Result<Images> {
        let container_disk_count = spec.disks.iter().filter(|disk| disk.container_disk.is_some()).count();
        let has_root_image = spec.guest.root_disk.as_ref().is_some_and(|root_disk| root_disk.image.is_some());
        let expected_image_count =
            usize::from(has_root_image) + usize::from(spec.guest.kernel_image.is_some()) + container_disk_count;
        let mut images = BTreeMap::new();
        while images.len() < expected_image_count {
            let (mut helper_stream, _) = self.0.accept().await?;
            let root_descriptor =
                helper_stream.async_io(Interest::READABLE, || receive_descriptor(&helper_stream)).await?;
            let metadata_line = wire::read_line(&mut BufReader::new(&mut helper_stream)).await?.unwrap_or_default();
            let ImageMetadata { image: image_name, context } =
                serde_json::from_slice(&metadata_line).context("cannot parse a disk helper's metadata")?;
            images.insert(
                image_name,
                Image { root_descriptor, context, helper_connection: helper_stream.as_fd().try_clone_to_owned()? },
            );
            // The helper exits when this connection closes, and the pod is ready only while the helper runs.
            std::mem::forget(helper_stream.into_std()?);
        }
        Ok(Images(images))
    }
}

fn receive_descriptor(helper_stream: &UnixStream) -> io::Result<OwnedFd> {
    let (_, descriptors) = receive_with_descriptors(helper_stream, 1)?;
    let [descriptor] = descriptors
        .try_into()
        .map_err(|_| io::Error::other("a disk helper did not send exactly one file descriptor"))?;
    Ok(descriptor)
}

impl Images {
    pub fn take_image(&mut self, image_name: &str) -> Result<Image> {
        self.0.remove(image_name).with_context(|| format!("no disk helper sent the image for {image_name}"))
    }
}

impl Image {
    /// Returns a path to the image's root directory, which is valid until `self` is dropped.
    pub fn get_root_path(&self) -> PathBuf {
        get_proc_path(&self.root_descriptor)
    }

    /// Opens the regular file at `path`. Returns `None` if it does not exist.
    pub fn open_file(&self, path: impl AsRef<Path>) -> Result<Option<File>> {
        let path = path.as_ref();
        let Some(path_descriptor) = self.resolve_path(path)? else { return Ok(None) };
        // Opening a FIFO could block, and opening a device could have side effects.
        ensure!(fs::metadata(get_proc_path(&path_descriptor))?.is_file(), "{} is not a regular file", path.display());
        Ok(Some(File::open(get_proc_path(&path_descriptor))?))
    }

    /// Opens the disk of a containerDisk, which must be the only entry in `/disk/`.
    pub fn open_container_disk(&self) -> Result<Option<File>> {
        let Some(directory) = self.resolve_path(Path::new("/disk"))? else { return Ok(None) };
        let entries: Vec<_> = fs::read_dir(get_proc_path(&directory)).into_iter().flatten().flatten().take(2).collect();
        match &entries[..] {
            [entry] if !entry.file_type()?.is_dir() => self.open_file(Path::new("/disk").join(entry.file_name())),
            _ => Ok(None),
        }
    }

    /// Resolves symlinks relative to the image's root, which they cannot escape.
    fn resolve_path(&self, path: &Path) -> Result<Option<OwnedFd>> {
        let resolve_flags = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        match openat2(
            &self.root_descriptor,
            path,
            OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve_flags),
        ) {
            Err(nix::Error::ENOENT) => Ok(None),
            open_result => open_result.map(Some).with_context(|| format!("cannot open {}", path.display())),
        }
    }
}

fn get_proc_path(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_resolve_inside_the_image_and_only_regular_files_open() {
        let parent_directory = tempfile::tempdir().unwrap();
        let root_directory = parent_directory.path().join("image");
        fs::create_dir(&root_directory).unwrap();
        fs::write(parent_directory.path().join("key"), "runner content").unwrap();
        fs::write(root_directory.join("key"), "image content").unwrap();
        symlink("../key", root_directory.join("relative")).unwrap();
        symlink(parent_directory.path().join("key"), root_directory.join("absolute")).unwrap();
        nix::unistd::mkfifo(&root_directory.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        let helper_connection = tempfile::tempfile().unwrap().into();
        let image = Image {
            root_descriptor: File::open(root_directory).unwrap().into(),
            context: ProcessContext::default(),
            helper_connection,
        };
        assert_eq!(read_to_string(image.open_file("/relative").unwrap().unwrap()).unwrap(), "image content");
        assert!(image.open_file("/absolute").unwrap().is_none());
        assert_eq!(image.open_file("/pipe").unwrap_err().to_string(), "/pipe is not a regular file");
    }
}
