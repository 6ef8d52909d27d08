//! rustls configurations. On the control channel both ends check the other's role and VM, in every handshake.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::{Resumption, danger::HandshakeSignatureValid, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    version::TLS13,
};

pub use crate::provider::get_crypto_provider;
use crate::{Authority, Credentials, Error, Identity};

/// Builds the controller's client configuration for one VM's runner. It issues a certificate that is valid only for
/// that VM, so call it for each connection.
pub fn build_controller_client_config(
    authority: &Authority,
    vm_uid: &str,
    now: Timestamp,
) -> Result<(Arc<ClientConfig>, ServerName<'static>), Error> {
    let credentials = authority.issue_credentials(&Identity::for_controller(vm_uid).to_dns_name(), now)?;
    Ok((build_client_config(&credentials)?, Identity::for_runner(vm_uid).to_dns_name().try_into()?))
}

/// Builds a client configuration that presents `credentials` and trusts their bundle.
pub fn build_client_config(credentials: &Credentials) -> Result<Arc<ClientConfig>, Error> {
    let mut config = ClientConfig::builder_with_provider(get_crypto_provider())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(credentials.build_root_store()?)
        .with_client_auth_cert(credentials.parse_chain()?, credentials.parse_private_key()?)?;
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// Builds a runner's server configuration, which accepts only the controller's certificate for that VM.
pub fn build_runner_server_config(credentials: &Credentials, vm_uid: &str) -> Result<Arc<ServerConfig>, Error> {
    Ok(Arc::new(build_mutual_tls_config(&Identity::for_controller(vm_uid), credentials)?))
}

/// Builds the server configuration for connections between one VM's pods, which share an identity and negotiate
/// `alpn_protocol`.
pub fn build_peer_server_config(
    credentials: &Credentials,
    vm_uid: &str,
    alpn_protocol: &[u8],
) -> Result<Arc<ServerConfig>, Error> {
    let mut config = build_mutual_tls_config(&Identity::for_runner(vm_uid), credentials)?;
    config.alpn_protocols = vec![alpn_protocol.into()];
    Ok(Arc::new(config))
}

/// Builds the client configuration that matches [`build_peer_server_config`].
pub fn build_peer_client_config(
    credentials: &Credentials,
    vm_uid: &str,
    alpn_protocol: &[u8],
) -> Result<(Arc<ClientConfig>, ServerName<'static>), Error> {
    let mut config = Arc::unwrap_or_clone(build_client_config(credentials)?);
    config.alpn_protocols = vec![alpn_protocol.into()];
    Ok((Arc::new(config), Identity::for_runner(vm_uid).to_dns_name().try_into()?))
}

fn build_mutual_tls_config(client_identity: &Identity, credentials: &Credentials) -> Result<ServerConfig, Error> {
    credentials.verify_name(&Identity::for_runner(&client_identity.vm_uid).to_dns_name())?;
    let verifier = ClientNameVerifier {
        expected_name: client_identity.to_dns_name().try_into()?,
        chain_verifier: WebPkiClientVerifier::builder_with_provider(
            Arc::new(credentials.build_root_store()?),
            get_crypto_provider(),
        )
        .build()?,
    };
    let mut config = build_server_config(credentials, Arc::new(verifier))?;
    // A resumed session would skip the verification of the client certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Builds a server configuration for HTTP/2 and HTTP/1.1, without client authentication.
pub fn build_https_server_config(credentials: &Credentials) -> Result<Arc<ServerConfig>, Error> {
    let mut config = build_server_config(credentials, WebPkiClientVerifier::no_client_auth())?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

fn build_server_config(
    credentials: &Credentials,
    client_verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, Error> {
    Ok(ServerConfig::builder_with_provider(get_crypto_provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(client_verifier)
        .with_single_cert(credentials.parse_chain()?, credentials.parse_private_key()?)?)
}

/// rustls checks a client's chain but not its name. This checks both.
#[derive(Debug)]
struct ClientNameVerifier {
    expected_name: ServerName<'static>,
    chain_verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for ClientNameVerifier {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verification = self.chain_verifier.verify_client_cert(certificate, intermediates, now)?;
        verify_server_name(&ParsedCertificate::try_from(certificate)?, &self.expected_name)?;
        Ok(verification)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain_verifier.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chain_verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chain_verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain_verifier.supported_verify_schemes()
    }
}

/// Installs the process-wide rustls provider, which HTTP clients use.
pub fn install_crypto_provider() {
    let _ = get_crypto_provider().as_ref().clone().install_default();
}

#[cfg(test)]
mod tests;
