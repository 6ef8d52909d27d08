//! Reads a container image's command from its registry, with this machine's proxy settings and Docker credentials.

use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::control::RootImage;
use bellows_protocol::image_config::split_image_id;
use docker_credential::DockerCredential;
use oci_client::client::{ClientConfig, linux_amd64_resolver};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the command line of a container of `image`, in the version that kubelet reports as `image_id`.
pub async fn fetch_command(image: &str, image_id: &str, arguments: Vec<String>) -> Result<Vec<String>> {
    let (repository, digest) = split_image_id(image_id);
    let mut reference: Reference = image.parse()?;
    if repository.is_some() {
        reference = reference.clone_with_digest(digest.into());
    }
    bellows_certs::tls::install_crypto_provider();
    let credential = match docker_credential::get_credential(reference.resolve_registry()) {
        Ok(DockerCredential::UsernamePassword(username, password)) => RegistryAuth::Basic(username, password),
        _ => RegistryAuth::Anonymous,
    };
    let client = Client::try_from(ClientConfig {
        platform_resolver: Some(Box::new(linux_amd64_resolver)),
        connect_timeout: Some(REGISTRY_TIMEOUT),
        read_timeout: Some(REGISTRY_TIMEOUT),
        ..Default::default()
    })?;
    let (manifest, _) = client.pull_image_manifest(&reference, &credential).await?;
    let config_digest = if repository.is_some() { &manifest.config.digest } else { digest };
    let mut config_json = Vec::new();
    client.pull_blob(&reference, config_digest, &mut config_json).await?;
    let root_image = RootImage::from_config_json(image_id, &config_json).context("invalid image configuration")?;
    root_image.into_command(arguments).context("the image has no Entrypoint or Cmd")
}
