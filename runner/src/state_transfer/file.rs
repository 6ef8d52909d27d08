//! The transport between QEMU and a file in the pod's ephemeral storage. The disks stay where they are.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bellows_protocol::pod::DISKS_DIRECTORY;
use qapi::qmp::{HotpluggableCPU, query_hotpluggable_cpus};
use tokio::task::spawn_blocking;

pub use super::encrypted_file::CorruptionError;
use super::encrypted_file::{CHUNK_BYTES, EncryptedFile};
use super::load;
use super::save::{SaveOptions, StateSaver};
use super::sockets::get_memory_socket_path;
use crate::qemu;
use crate::vm::{Request, Vm};

const STATE_FILE_NAME: &str = "hibernation.state";
const STALL_TIMEOUT_SECONDS: u64 = 120;
/// A load can be suspended between two segments.
const SEGMENT_BYTES: u64 = 512 * CHUNK_BYTES;

/// Dropping it deletes the file.
pub struct SavedState {
    file: Arc<EncryptedFile>,
    vcpus: Vec<HotpluggableCPU>,
    pub content_bytes: u64,
}

impl Drop for SavedState {
    fn drop(&mut self) {
        self.file.unlink();
        // Freeing a large file's pages and blocks must not delay the runtime's only thread.
        let file = self.file.clone();
        spawn_blocking(move || drop(file));
    }
}

/// Dropping it unblocks both QEMU and the thread that uses the socket.
struct SocketGuard(Arc<UnixStream>);

impl SocketGuard {
    fn new(stream: tokio::net::UnixStream) -> Result<Self> {
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(Self(Arc::new(stream)))
    }
}

impl Drop for SocketGuard {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// After any outcome except `Saved`, the guest runs again.
pub enum SaveOutcome<C> {
    Saved(SavedState),
    Cancelled(C),
    Failed(anyhow::Error),
}

/// Pauses a running guest and saves it, unless `cancellation` completes first. The caller must hold the migration lock
/// for writing. An error means that the guest could be neither saved nor resumed.
pub async fn save_state<C>(vm: &Vm, cancellation: impl Future<Output = C>) -> Result<SaveOutcome<C>> {
    let monitor = vm.wait_for_untimed_monitor().await;
    let vcpus = monitor.execute(&query_hotpluggable_cpus {}).await?;
    let mut state = match EncryptedFile::create(Path::new(DISKS_DIRECTORY).join(STATE_FILE_NAME)) {
        Ok(file) => SavedState { file: Arc::new(file), vcpus, content_bytes: 0 },
        Err(error) => return Ok(SaveOutcome::Failed(error)),
    };
    let options = SaveOptions {
        bytes_per_second: 0,
        auto_converge: false,
        post_copy_after_seconds: None,
        is_incremental: false,
        stall_timeout_seconds: STALL_TIMEOUT_SECONDS,
    };
    let mut saver = StateSaver::new(vm, monitor, &[], options, |_, _| {});
    vm.execute_request(Request::BeginSave).await?;
    let outcome = tokio::select! {
        biased;
        cause = cancellation => SaveOutcome::Cancelled(cause),
        result = write_state(&mut saver, state.file.clone()) => match result {
            Ok(content_bytes) => {
                state.content_bytes = content_bytes;
                vm.execute_request(Request::FinishSave).await?;
                return Ok(SaveOutcome::Saved(state));
            }
            Err(error) => SaveOutcome::Failed(error),
        },
    };
    drop(state);
    saver.roll_back(true).await?;
    Ok(outcome)
}

/// Returns the length of the state, once QEMU has sent all of it and it is on disk.
async fn write_state(saver: &mut StateSaver<'_>, file: Arc<EncryptedFile>) -> Result<u64> {
    let listener = qemu::bind_socket(&get_memory_socket_path())?;
    let write_file = async {
        // The socket is shut down only as this future returns, so QEMU's resulting error cannot precede the file's.
        let socket = SocketGuard::new(listener.accept().await?.0)?;
        let stream = socket.0.clone();
        spawn_blocking(move || file.write_content(&*stream)).await?
    };
    let drive_qemu = async { saver.save_state().await.map_err(|failure| anyhow!(failure.message)) };
    Ok(tokio::try_join!(write_file, drive_qemu)?.0)
}

impl SavedState {
    /// Loads the state into a QEMU that waits for it, and leaves the guest paused. Before each segment, awaits
    /// `wait_for_capacity` with the number of remaining bytes.
    pub async fn load_state<F: Future>(&self, vm: &Vm, wait_for_capacity: impl Fn(u64) -> F) -> Result<()> {
        let monitor = vm.wait_for_untimed_monitor().await;
        load::plug_vcpus(&monitor, &self.vcpus).await?;
        load::listen_for_memory(&monitor, false).await?;
        let socket = SocketGuard::new(tokio::net::UnixStream::connect(get_memory_socket_path()).await?)?;
        for offset in (0..self.content_bytes).step_by(SEGMENT_BYTES as usize) {
            wait_for_capacity(self.content_bytes - offset).await;
            let (file, stream) = (self.file.clone(), socket.0.clone());
            let segment = offset..self.content_bytes.min(offset + SEGMENT_BYTES);
            spawn_blocking(move || file.read_content(segment, &*stream)).await??;
        }
        load::wait_until_loaded(vm, &monitor).await
    }
}
