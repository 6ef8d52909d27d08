//! Blocks downloads from link-local addresses, where cloud metadata services expose the node's credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bellows_protocol::guest_link::IPV6_METADATA_NETWORKS;
use ipnet::Ipv6Net;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Url};

/// The first 96 bits of an IPv6 address that NAT64 translates to its last 32 bits (RFC 6052).
const NAT64_PREFIX: u128 = 0x0064_ff9b << 64;

#[derive(Clone)]
pub struct LinkLocalFilter {
    allowed_addresses: Arc<[IpAddr]>,
}

impl LinkLocalFilter {
    pub fn new(allowed_addresses: &[IpAddr]) -> Self {
        Self { allowed_addresses: allowed_addresses.into() }
    }

    /// Checks the host of `url` if it is an IP address, which an HTTP client does not pass to its resolver.
    pub fn check_url(&self, url: &Url) -> Result<()> {
        let address = strip_brackets(url.host_str().unwrap_or_default()).parse();
        address.map_or(Ok(()), |address| self.check_address(address))
    }

    /// The caller must connect to the returned addresses, as a second lookup could return others.
    pub async fn resolve_host(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>> {
        let addresses = tokio::net::lookup_host((strip_brackets(host), port)).await;
        self.retain_permitted_addresses(addresses.with_context(|| format!("cannot resolve {host}"))?.collect())
    }

    /// Filters DNS names and redirects. The first URL of a request still needs [`Self::check_url`].
    pub fn configure_client(&self, builder: ClientBuilder) -> ClientBuilder {
        let filter = self.clone();
        let redirect_policy = Policy::custom(move |attempt| match filter.check_url(attempt.url()) {
            Ok(()) => Policy::default().redirect(attempt),
            Err(error) => attempt.error(error),
        });
        builder.dns_resolver(self.clone()).redirect(redirect_policy)
    }

    /// Removes the blocked addresses from `addresses`. Fails if none remains.
    fn retain_permitted_addresses(&self, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>> {
        let first_address = addresses.first().context("the DNS lookup returned no address")?.ip();
        addresses.retain(|address| self.check_address(address.ip()).is_ok());
        if addresses.is_empty() {
            self.check_address(first_address)?;
        }
        Ok(addresses)
    }

    fn check_address(&self, address: IpAddr) -> Result<()> {
        let unwrapped_address = extract_ipv4(address);
        let is_link_local = match unwrapped_address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => {
                let is_in_network = |(network, length)| Ipv6Net::new_assert(network, length).contains(&address);
                address.is_unicast_link_local() || IPV6_METADATA_NETWORKS.into_iter().any(is_in_network)
            }
        };
        ensure!(
            !is_link_local || self.allowed_addresses.contains(&unwrapped_address),
            "{address} is a link-local address that the setting allowedLinkLocalAddresses does not list"
        );
        Ok(())
    }
}

impl Resolve for LinkLocalFilter {
    fn resolve(&self, name: Name) -> Resolving {
        let filter = self.clone();
        Box::pin(async move { Ok(Box::new(filter.resolve_host(name.as_str(), 0).await?.into_iter()) as _) })
    }
}

fn strip_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// Unwraps IPv4-mapped, IPv4-compatible and NAT64 addresses.
fn extract_ipv4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(ipv6) if ipv6.to_bits() >> 32 == NAT64_PREFIX => Ipv4Addr::from_bits(ipv6.to_bits() as u32).into(),
        IpAddr::V6(ipv6) => ipv6.to_ipv4().map_or(address, IpAddr::V4),
        IpAddr::V4(_) => address,
    }
}

/// These tests only parse addresses. They make no lookup and no connection.
#[cfg(test)]
mod tests {
    use super::*;

    fn create_filter() -> LinkLocalFilter {
        LinkLocalFilter::new(&[Ipv4Addr::new(169, 254, 7, 7).into(), "fd00:ec2::7".parse().unwrap()])
    }

    #[test]
    fn every_notation_of_a_link_local_address_is_blocked_unless_allowed() {
        let metadata_hosts = ["[fd00:ec2::254]", "[fd20:ce::254]"];
        let ipv4_hosts = ["169.254.7.8", "169.254.255.255", "0xa9fe0708", "2851997448", "169.254.1800"];
        let ipv6_hosts = ["[::ffff:169.254.7.8]", "[::169.254.7.8]", "[64:ff9b::a9fe:708]", "[fe80::1]", "[febf::1]"];
        let check_host = |host: &str| create_filter().check_url(&format!("http://{host}:81/disk").parse().unwrap());
        for host in ipv4_hosts.into_iter().chain(ipv6_hosts).chain(metadata_hosts) {
            assert!(check_host(host).unwrap_err().to_string().contains("allowedLinkLocalAddresses"), "{host}");
        }
        for host in [
            "169.254.7.7",
            "[::ffff:169.254.7.7]",
            "169.255.0.1",
            "10.0.0.1",
            "[fd00::1]",
            "[fd00:ec2::7]",
            "images.test",
        ] {
            assert!(check_host(host).is_ok(), "{host}");
        }
    }

    #[test]
    fn link_local_addresses_are_removed_from_a_dns_response() {
        let [blocked_address, permitted_address] =
            ["169.254.7.8:80", "10.0.0.1:80"].map(|address| address.parse().unwrap());
        assert_eq!(
            create_filter().retain_permitted_addresses(vec![blocked_address, permitted_address]).unwrap(),
            [permitted_address],
        );
        let error = create_filter().retain_permitted_addresses(vec![blocked_address]).unwrap_err();
        assert!(error.to_string().starts_with("169.254.7.8 is a link-local address"));
    }
}
