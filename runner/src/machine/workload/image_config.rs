//! A plain image's `Entrypoint` and `Cmd`, which a container cannot read from inside when its command replaces them.
//!
//! They are read by the digest that the node pulled, because the tag may now refer to another digest.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::RootImage;
use bellows_protocol::image_config::{format_lookup_error, split_image_id};
use bellows_protocol::qmp::wire;
use bellows_shared::run_config::RunConfig;
use bellows_shared::vm::RootImageStatus;
use futures::TryStreamExt;
use oci_client::Reference;
use oci_client::client::ClientProtocol;
use oci_client::manifest::OciDescriptor;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use crate::registry;

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONFIG_BYTES: usize = 4 << 20;
/// A larger result is read from the registry at every start, to keep the VM's status small.
const MAX_CACHED_BYTES: usize = 8 << 10;
/// Bounds the command, which a migration sends in one QMP line.
const MAX_COMMAND_BYTES: usize = 256 << 10;

/// How to get an image's configuration from a registry.
#[derive(Debug, PartialEq)]
struct ConfigLookup {
    /// The manifest to request.
    reference: String,
    /// Overrides the manifest's config digest. The manifest request then only authenticates the client.
    config_digest: Option<String>,
}

pub struct RootImageResolver<'a> {
    pub run_config: &'a RunConfig,
    /// Kubelet's ID of the root image, which the controller sends.
    pub image_id: &'a SetOnce<String>,
    /// Sends the result to the controller, which caches it in the VM's status.
    pub report_root_image: &'a (dyn Fn(RootImage) + Sync),
}

impl RootImageResolver<'_> {
    /// Returns the configuration of the version of `image` that the node pulled, and reports it to the controller.
    pub async fn resolve_root_image(&self, image: &str) -> Result<RootImage> {
        if !self.image_id.initialized() {
            tracing::info!("waiting for the controller to send the ID of image {image}");
        }
        let image_id = self.image_id.wait().await;
        let root_image = match find_cached_image(self.run_config.cached_root_image.as_deref(), image_id) {
            Some(cached_image) => cached_image,
            None => {
                timeout(FETCH_TIMEOUT, fetch_root_image(image, image_id, &self.run_config.allowed_link_local_addresses))
                    .await
                    .with_context(|| format!("the registry request timed out after {FETCH_TIMEOUT:?}"))
                    .flatten()
                    .with_context(|| format_lookup_error(image_id))?
            }
        };
        let json_bytes = wire::encode_line(&root_image).len();
        ensure!(
            json_bytes <= MAX_COMMAND_BYTES,
            "the image's Entrypoint and Cmd have {json_bytes} bytes, over the limit of {MAX_COMMAND_BYTES}; \
             set spec.guest.command"
        );
        if json_bytes <= MAX_CACHED_BYTES {
            (self.report_root_image)(root_image.clone());
        }
        Ok(root_image)
    }
}

/// Returns `cached_image` if its digest is that of `image_id`. Nodes may report one digest with different
/// repositories.
fn find_cached_image(cached_image: Option<&RootImageStatus>, image_id: &str) -> Option<RootImage> {
    let cached_image =
        cached_image.filter(|cached_image| split_image_id(&cached_image.id).1 == split_image_id(image_id).1)?;
    Some(RootImage { id: image_id.into(), entrypoint: cached_image.entrypoint.clone(), cmd: cached_image.cmd.clone() })
}

/// Builds a lookup of the digest in `image_id`. It uses the repository of `image`, for which the VM has pull secrets.
fn build_lookup(image: &str, image_id: &str) -> Result<ConfigLookup> {
    Ok(match split_image_id(image_id) {
        (Some(_), digest) => {
            let reference = image.parse::<Reference>()?.clone_with_digest(digest.into()).whole();
            ConfigLookup { reference, config_digest: None }
        }
        (None, digest) => ConfigLookup { reference: image.into(), config_digest: Some(digest.into()) },
    })
}

async fn fetch_root_image(image: &str, image_id: &str, allowed_link_local_addresses: &[IpAddr]) -> Result<RootImage> {
    let ConfigLookup { reference, config_digest } = build_lookup(image, image_id)?;
    let remote_image = registry::pull_manifest(&reference, ClientProtocol::Https, allowed_link_local_addresses).await?;
    let digest = config_digest.unwrap_or_else(|| remote_image.manifest.config.digest.clone());
    let mut chunks = remote_image.pull_blob(&OciDescriptor { digest, ..OciDescriptor::default() }).await?;
    let mut config_json = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        config_json.extend(chunk);
        ensure!(
            config_json.len() <= MAX_CONFIG_BYTES,
            "the image's configuration is larger than {MAX_CONFIG_BYTES} bytes"
        );
    }
    Ok(RootImage::from_config_json(image_id, &config_json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_image_id_selects_the_configuration_by_digest() {
        let build_manifest_lookup = || ConfigLookup { reference: "r.test/app@sha256:aa".into(), config_digest: None };
        let build_config_lookup =
            || ConfigLookup { reference: "r.test/app:v1".into(), config_digest: Some("sha256:aa".into()) };
        for (image_id, expected_lookup) in [
            ("r.test/app@sha256:aa", build_manifest_lookup()),
            ("mirror.test/app@sha256:aa", build_manifest_lookup()),
            ("docker-pullable://r.test/app@sha256:aa", build_manifest_lookup()),
            ("sha256:aa", build_config_lookup()),
            ("docker://sha256:aa", build_config_lookup()),
        ] {
            assert_eq!(build_lookup("r.test/app:v1", image_id).unwrap(), expected_lookup, "{image_id}");
        }
    }

    #[test]
    fn a_cached_configuration_applies_only_to_the_same_digest() {
        let cached_image =
            RootImageStatus { id: "r.test/app@sha256:aa".into(), entrypoint: vec!["run".into()], cmd: vec![] };
        assert_eq!(find_cached_image(Some(&cached_image), "mirror.test/app@sha256:aa").unwrap().entrypoint, ["run"]);
        assert_eq!(find_cached_image(Some(&cached_image), "r.test/app@sha256:bb"), None);
    }
}
