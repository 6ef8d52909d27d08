//! Downloads a disk image over HTTP.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use bellows_certs::tls::install_crypto_provider;
use bellows_protocol::import::{CA_CERTIFICATE_KEY, PASSWORD_KEY, USERNAME_KEY};
use futures::TryStreamExt;
use reqwest::header::{HeaderMap, TRANSFER_ENCODING};
use reqwest::{Certificate, Client, StatusCode, Url, Version};

use super::download::{Checksum, Download, Framing};
use crate::registry::{IDLE_TIMEOUT, LinkLocalFilter, read_secret_files};

/// The client omits the credentials after a redirect to another server.
pub async fn start_download(
    url: &str,
    checksum: Option<&str>,
    allowed_link_local_addresses: &[IpAddr],
) -> Result<Download> {
    install_crypto_provider();
    let url: Url = url.parse().context("cannot parse spec.source.http.url")?;
    let link_local_filter = LinkLocalFilter::new(allowed_link_local_addresses);
    link_local_filter.check_url(&url).context("cannot download the image")?;
    let checksum = checksum.map(Checksum::parse).transpose()?;
    let ca_certificates =
        Certificate::from_pem_bundle(&read_secret_files(CA_CERTIFICATE_KEY).next().unwrap_or_default());
    let client = link_local_filter
        .configure_client(Client::builder())
        .user_agent(concat!("bellows/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(ca_certificates.with_context(|| format!("cannot read the Secret's {CA_CERTIFICATE_KEY}"))?)
        .referer(false)
        .connect_timeout(IDLE_TIMEOUT)
        .read_timeout(IDLE_TIMEOUT)
        .build()?;
    let read_secret_text = |key| {
        read_secret_files(key).next().map(|text| String::from_utf8_lossy(&text).trim_end_matches('\n').to_owned())
    };
    let request = match read_secret_text(USERNAME_KEY) {
        Some(username) => client.get(url).basic_auth(username, read_secret_text(PASSWORD_KEY)),
        None => client.get(url),
    };
    // A URL may contain a token, which must not appear in events or logs.
    let response = request.send().await.map_err(reqwest::Error::without_url).context("cannot download the image")?;
    ensure!(
        response.status() == StatusCode::OK,
        "cannot download the image: the server responded with {}",
        response.status()
    );
    let framing = match response.content_length() {
        Some(total_bytes) => Framing::Length(total_bytes),
        None if checksum.is_some() || is_delimited(response.version(), response.headers()) => Framing::Delimited,
        None => Framing::ConnectionClose,
    };
    let chunks = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
    Ok(Download::new(chunks, framing, checksum))
}

/// Whether the protocol marks the end of a body that has no `Content-Length` (RFC 9112, section 6.3).
fn is_delimited(version: Version, headers: &HeaderMap) -> bool {
    let last_header = headers.get_all(TRANSFER_ENCODING).iter().next_back();
    let last_coding = last_header.and_then(|codings| codings.to_str().ok()?.rsplit(',').next());
    version >= Version::HTTP_2 || last_coding.is_some_and(|coding| coding.trim().eq_ignore_ascii_case("chunked"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_chunked_encoding_and_http2_mark_the_end_of_a_body() {
        for (version, codings, expected_result) in [
            (Version::HTTP_10, None, false),
            (Version::HTTP_11, None, false),
            (Version::HTTP_11, Some("gzip, Chunked"), true),
            (Version::HTTP_11, Some("chunked, identity"), false),
            (Version::HTTP_2, None, true),
        ] {
            let headers = codings.iter().map(|codings| (TRANSFER_ENCODING, codings.parse().unwrap())).collect();
            assert_eq!(is_delimited(version, &headers), expected_result, "{version:?} {codings:?}");
        }
    }
}
