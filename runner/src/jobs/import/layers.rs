//! Extracts the disk from the layers of a container image.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use oci_client::client::ClientProtocol;
use oci_client::manifest::OciDescriptor;

use super::download::{Download, Framing};
use super::stack::LayerStack;
use super::target::{Head, Target};
use super::{decompress, image};
use crate::registry::{self, RemoteImage};

pub struct Layers(RemoteImage);

pub async fn list_layers(url: &str, allowed_link_local_addresses: &[IpAddr]) -> Result<Layers> {
    let (image_reference, protocol) = match url.strip_prefix("http://") {
        Some(image_reference) => (image_reference, ClientProtocol::Http),
        None => (url.trim_start_matches("docker://"), ClientProtocol::Https),
    };
    registry::pull_manifest(image_reference, protocol, allowed_link_local_addresses).await.map(Layers)
}

impl Layers {
    pub fn iter_layers_top_down(&self) -> impl Iterator<Item = &OciDescriptor> {
        self.0.manifest.layers.iter().rev()
    }

    /// Starts to download `layer`. The registry client verifies its digest at the end of the stream.
    pub async fn start_download(&self, layer: &OciDescriptor) -> Result<Download> {
        let chunks =
            self.0.pull_blob(layer).await.with_context(|| format!("cannot pull the layer {}", layer.digest))?;
        Ok(Download::new(chunks, layer.size.try_into().map_or(Framing::Delimited, Framing::Length), None))
    }
}

/// Returns `None` if `layer` contains no disk. `stack` must have visited the layers above it.
pub fn write_disk(layer: Download, stack: &mut LayerStack, target: &Target) -> Result<Option<Head>> {
    decompress::with_decompressed_stream(layer, |content, _| {
        let mut archive = tar::Archive::new(content);
        let mut head = None;
        for entry in archive.entries()? {
            let mut entry = entry?;
            let entry_type = entry.header().entry_type();
            if !stack.visit_entry(&entry.path()?, entry_type.is_dir())? {
                continue;
            }
            let entry_path = entry.path()?.display().to_string();
            ensure!(
                entry_type.is_file() || entry_type.is_gnu_sparse(),
                "the image's {entry_path} is not a regular file"
            );
            // A tar entry is not `Send`, so it reaches the decompressor's input thread through a pipe.
            let entry_bytes = entry.size();
            let (reader, mut writer) = io::pipe()?;
            head = Some(std::thread::scope(|scope| {
                let writer_thread = scope.spawn(|| image::write_image(Framing::Length(entry_bytes), reader, target));
                let copy_result = io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut entry), &mut writer);
                drop(writer);
                match (copy_result, writer_thread.join().expect("write_image does not panic")) {
                    (Err(error), _) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
                    (_, write_result) => write_result,
                }
            })?);
        }
        io::copy(archive.into_inner(), &mut io::sink())?;
        stack.finish_layer();
        Ok(head)
    })
}
