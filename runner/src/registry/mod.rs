//! A registry client that authenticates with the pod's pull secrets.

mod link_local;
mod proxy;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bellows_certs::tls::install_crypto_provider;
use bellows_protocol::import::{CA_CERTIFICATE_KEY, DOCKER_CONFIG_KEY};
use bellows_protocol::pod::PULL_SECRETS_DIRECTORY;
use futures::stream::BoxStream;
use hyper::body::Bytes;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde::Deserialize;

pub use self::link_local::LinkLocalFilter;
use self::proxy::FilteringProxy;

/// The connect and read timeout of a download.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, AuthEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthEntry {
    auth: String,
    username: String,
    password: String,
}

/// An image's manifest, and a client that may pull its blobs.
pub struct RemoteImage {
    pub manifest: OciImageManifest,
    client: Client,
    reference: Reference,
    proxy: FilteringProxy,
}

impl RemoteImage {
    /// Returns a stream of `blob`, which verifies the digest at its end, and fails once `self` is dropped.
    pub async fn pull_blob(&self, blob: &OciDescriptor) -> Result<BoxStream<'static, io::Result<Bytes>>> {
        let response = self.client.pull_blob_stream(&self.reference, blob).await;
        Ok(response.map_err(|error| self.proxy.replace_with_connect_error(error))?.stream)
    }
}

/// Tries each credential that matches `image`, as kubelet does, or anonymous access if none matches.
pub async fn pull_manifest(
    image: &str,
    protocol: ClientProtocol,
    allowed_link_local_addresses: &[IpAddr],
) -> Result<RemoteImage> {
    let reference: Reference = image.parse()?;
    install_crypto_provider();
    let repository = format!("{}/{}", reference.registry(), reference.repository());
    let mut credentials: Vec<_> =
        read_secret_files(DOCKER_CONFIG_KEY).flat_map(|file| parse_credentials(&file, &repository)).collect();
    let last_credential = credentials.pop().unwrap_or(RegistryAuth::Anonymous);
    let try_pull_manifest = async |credential: &RegistryAuth| {
        let proxy = FilteringProxy::start(LinkLocalFilter::new(allowed_link_local_addresses)).await?;
        let ca_certificates =
            read_secret_files(CA_CERTIFICATE_KEY).map(|data| Certificate { encoding: CertificateEncoding::Pem, data });
        let client = Client::try_from(ClientConfig {
            protocol: protocol.clone(),
            extra_root_certificates: ca_certificates.collect(),
            connect_timeout: Some(IDLE_TIMEOUT),
            read_timeout: Some(IDLE_TIMEOUT),
            http_proxy: Some(proxy.url.clone()),
            https_proxy: Some(proxy.url.clone()),
            ..Default::default()
        })?;
        let response = client.pull_image_manifest(&reference, credential).await;
        let (manifest, _) = response.map_err(|error| proxy.replace_with_connect_error(error))?;
        Ok(RemoteImage { manifest, client, reference: reference.clone(), proxy })
    };
    for credential in &credentials {
        if let Ok(remote_image) = try_pull_manifest(credential).await {
            return Ok(remote_image);
        }
    }
    try_pull_manifest(&last_credential).await
}

/// Reads the value of `secret_key` from each pull secret that contains it.
pub fn read_secret_files(secret_key: &str) -> impl Iterator<Item = Vec<u8>> {
    let directories = (0..).map(|index| PathBuf::from(format!("{PULL_SECRETS_DIRECTORY}/{index}")));
    directories
        .take_while(|directory| directory.exists())
        .filter_map(move |directory| fs::read(directory.join(secret_key)).ok())
}

fn parse_credentials(docker_config: &[u8], repository: &str) -> Vec<RegistryAuth> {
    let Ok(DockerConfig { auths }) = serde_json::from_slice(docker_config) else { return Vec::new() };
    let matching_entries = auths.into_iter().rev().filter(|(scope, _)| matches_scope(scope, repository));
    let to_basic_auth = |credential: AuthEntry| {
        let decoded_auth =
            BASE64_STANDARD.decode(&credential.auth).ok().and_then(|decoded_auth| String::from_utf8(decoded_auth).ok());
        let user_and_password = decoded_auth.as_ref().and_then(|decoded_auth| decoded_auth.split_once(':'));
        let (user, password) = user_and_password.unwrap_or((&credential.username, &credential.password));
        RegistryAuth::Basic(user.into(), password.into())
    };
    matching_entries.map(|(_, credential)| to_basic_auth(credential)).collect()
}

/// Returns true if `scope`, a key of a Docker configuration, covers `repository` (`host/path`). Credentials must never
/// be sent to another registry.
fn matches_scope(scope: &str, repository: &str) -> bool {
    let scope = scope.split_once("://").map_or(scope, |(_, suffix)| suffix).trim_end_matches('/');
    let scope = scope.strip_suffix("/v1").or(scope.strip_suffix("/v2")).unwrap_or(scope);
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let host = host.strip_prefix("index.").filter(|suffix| *suffix == "docker.io").unwrap_or(host);
    let (repository_host, repository_path) = repository.split_once('/').unwrap_or((repository, ""));
    let matches_wildcard = || Some(host.strip_prefix("*.")? == repository_host.split_once('.')?.1);
    (host == repository_host || matches_wildcard() == Some(true)) && repository_path.starts_with(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_match_only_their_own_registry() {
        assert!(matches_scope("https://index.docker.io/v1/", "docker.io/library/postgres"));
        assert!(matches_scope("*.example.com", "eu.example.com/app"));
        assert!(matches_scope("example.com:5000/team", "example.com:5000/team/app"));
        assert!(!matches_scope("example.com", "example.com.other.test/app"));
        assert!(!matches_scope("example.com", "example.com:5000/app"));
        assert!(!matches_scope("example.com/team", "example.com/other/app"));
    }

    #[test]
    fn auth_and_username_password_entries_are_both_parsed() {
        let expected_credentials = [RegistryAuth::Basic("user".into(), "a:b".into())];
        assert_eq!(
            parse_credentials(br#"{"auths":{"r.test":{"auth":"dXNlcjphOmI="}}}"#, "r.test/app"),
            expected_credentials
        );
        assert_eq!(
            parse_credentials(br#"{"auths":{"r.test":{"username":"user","password":"a:b"}}}"#, "r.test/app"),
            expected_credentials
        );
    }
}
