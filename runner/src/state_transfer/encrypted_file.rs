//! A file of chunks that are each encrypted and authenticated, with a key that exists only in this process's memory.
//!
//! So nothing else can read a guest's saved memory, QEMU never receives a modified byte, and no later run can load it.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::statvfs::fstatvfs;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::SystemRandom;

pub const CHUNK_BYTES: u64 = 128 << 10;
const STORED_CHUNK_BYTES: u64 = CHUNK_BYTES + MAX_TAG_LEN as u64;
/// Dirty pages count against the pod's memory limit, so they are written back after this many chunks.
const CHUNKS_PER_SYNC: u64 = 128;

/// The content differs from what was written.
#[derive(Debug)]
pub struct CorruptionError {
    path: PathBuf,
    offset: u64,
}

impl fmt::Display for CorruptionError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} was modified or truncated in the chunk at offset {}", self.path.display(), self.offset)
    }
}

impl std::error::Error for CorruptionError {}

pub struct EncryptedFile {
    path: PathBuf,
    file: File,
    key: LessSafeKey,
}

/// Each file has its own key, so the chunk's index is a unique nonce.
fn build_nonce(chunk_index: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..size_of::<u64>()].copy_from_slice(&chunk_index.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

/// Returns the number of blocks that a write must leave free. Kubelet evicts below 10% free by default, so a file
/// system that is already below 10% must have a lower eviction threshold.
fn compute_reserved_blocks(total_blocks: u64, available_blocks: u64) -> u64 {
    if available_blocks >= total_blocks / 10 { total_blocks * 21 / 200 } else { available_blocks * 3 / 4 }
}

impl EncryptedFile {
    /// Fails if `path` exists, even as a symlink.
    pub fn create(path: PathBuf) -> Result<Self> {
        let random_bytes = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
        let key = random_bytes.and_then(|random_bytes| UnboundKey::new(&AES_256_GCM, &random_bytes.expose()));
        let key = LessSafeKey::new(key.map_err(|_| anyhow!("cannot generate a key for {}", path.display()))?);
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        Ok(Self { file: file.with_context(|| format!("cannot create {}", path.display()))?, path, key })
    }

    /// Stores all of `reader` durably, and returns its length. Must be called only once.
    pub fn write_content(&self, mut reader: impl Read) -> Result<u64> {
        let describe_error = || format!("cannot write {}", self.path.display());
        let (mut chunk, mut content_bytes) = (Vec::with_capacity(STORED_CHUNK_BYTES as usize), 0);
        let file_system = fstatvfs(&self.file)?;
        let reserved_blocks = compute_reserved_blocks(file_system.blocks(), file_system.blocks_available());
        for chunk_index in 0.. {
            chunk.clear();
            let chunk_bytes = reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? as u64;
            content_bytes += chunk_bytes;
            self.key
                .seal_in_place_append_tag(build_nonce(chunk_index), Aad::empty(), &mut chunk)
                .map_err(|_| anyhow!("cannot encrypt chunk {chunk_index} of {}", self.path.display()))?;
            (&self.file).write_all(&chunk).with_context(describe_error)?;
            if chunk_bytes < CHUNK_BYTES {
                break;
            } else if chunk_index % CHUNKS_PER_SYNC == CHUNKS_PER_SYNC - 1 {
                self.file.sync_data().with_context(describe_error)?;
                ensure!(
                    fstatvfs(&self.file)?.blocks_available() >= reserved_blocks,
                    "{}: its file system must keep {} MiB free, so that kubelet does not evict pods",
                    describe_error(),
                    (reserved_blocks * file_system.fragment_size()) >> 20
                );
            }
        }
        self.file.sync_data().with_context(describe_error)?;
        Ok(content_bytes)
    }

    /// Copies `content_range` to `writer`. The range must start at a chunk, and end at a chunk or at the content's end.
    pub fn read_content(&self, content_range: std::ops::Range<u64>, mut writer: impl Write) -> Result<()> {
        let mut buffer = vec![0; STORED_CHUNK_BYTES as usize];
        for content_offset in content_range.clone().step_by(CHUNK_BYTES as usize) {
            let chunk_index = content_offset / CHUNK_BYTES;
            let offset = chunk_index * STORED_CHUNK_BYTES;
            let build_error = || CorruptionError { path: self.path.clone(), offset };
            let chunk = &mut buffer[..CHUNK_BYTES.min(content_range.end - content_offset) as usize + MAX_TAG_LEN];
            self.file.read_exact_at(chunk, offset).with_context(build_error)?;
            let content = self.key.open_in_place(build_nonce(chunk_index), Aad::empty(), chunk);
            writer.write_all(content.map_err(|_| build_error())?)?;
        }
        Ok(())
    }

    /// Unlinks the file. Its blocks are freed when `self` is dropped.
    pub fn unlink(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_file(directory: &tempfile::TempDir, content: &[u8]) -> EncryptedFile {
        let file = EncryptedFile::create(directory.path().join(content.len().to_string())).unwrap();
        assert_eq!(file.write_content(content).unwrap(), content.len() as u64);
        file
    }

    #[test]
    fn content_of_any_length_round_trips_and_is_not_stored_as_plaintext() {
        let directory = tempfile::tempdir().unwrap();
        for content_bytes in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1] {
            let content = Vec::from_iter(b"password".iter().copied().cycle().take(content_bytes as usize));
            let (file, mut output) = (write_file(&directory, &content), Vec::new());
            let split_offset = CHUNK_BYTES.min(content_bytes);
            file.read_content(0..split_offset, &mut output).unwrap();
            file.read_content(split_offset..content_bytes, &mut output).unwrap();
            assert!(output == content, "{content_bytes} bytes");
            assert!(fs::read(&file.path).unwrap().windows(8).all(|window| window != b"password"));
        }
    }

    #[test]
    fn a_write_does_not_cross_kubelets_default_eviction_threshold() {
        assert_eq!(
            [900, 100, 40].map(|available_blocks| compute_reserved_blocks(1000, available_blocks)),
            [105, 105, 30]
        );
    }

    #[test]
    fn no_byte_of_a_modified_reordered_or_truncated_chunk_is_returned() {
        let directory = tempfile::tempdir().unwrap();
        let file = write_file(&directory, &[7; 3 * CHUNK_BYTES as usize]);
        let (original, chunk_bytes) = (fs::read(&file.path).unwrap(), STORED_CHUNK_BYTES as usize);
        let mut modified = original.clone();
        modified[chunk_bytes + 100] ^= 1;
        let reordered = original[..chunk_bytes].repeat(3);
        for stored_bytes in [&modified[..], &reordered, &original[..2 * chunk_bytes - 1]] {
            fs::write(&file.path, stored_bytes).unwrap();
            let mut output = Vec::new();
            let error = file.read_content(0..3 * CHUNK_BYTES, &mut output).unwrap_err();
            assert_eq!(error.downcast_ref::<CorruptionError>().unwrap().offset, STORED_CHUNK_BYTES);
            assert_eq!(output.len() as u64, CHUNK_BYTES);
        }
    }
}
