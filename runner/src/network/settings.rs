//! The network settings that the guest inherits from its pod.

use std::str::FromStr;

use bellows_protocol::agent::IpFamilies;
use dhcproto::Name;

#[derive(Clone)]
pub struct Settings {
    pub hostname: String,
    pub mtu: u32,
    pub resolv_conf: String,
    pub ip_families: IpFamilies,
}

impl Settings {
    /// Returns the name servers whose address is an `Address`.
    pub(super) fn list_name_servers<Address: FromStr>(&self) -> Vec<Address> {
        self.list_resolver_values("nameserver").filter_map(|server| server.parse().ok()).collect()
    }

    pub(super) fn list_search_domains(&self) -> Vec<Name> {
        self.list_resolver_values("search").filter_map(|domain| Name::from_ascii(domain).ok()).collect()
    }

    /// Returns the values of all lines of `resolv.conf` that begin with `keyword`.
    fn list_resolver_values(&self, keyword: &str) -> impl Iterator<Item = &str> {
        let lines = self.resolv_conf.lines().map(str::split_whitespace);
        lines.filter_map(move |mut words| (words.next() == Some(keyword)).then_some(words)).flatten()
    }

    #[cfg(test)]
    pub(super) fn build_dual_stack_example() -> Self {
        Self {
            hostname: "vm-a".into(),
            mtu: 1450,
            resolv_conf: "# nameserver 10.0.0.1\nsearch a.svc svc\nnameserver 10.96.0.10\nnameserver fd00::a\n".into(),
            ip_families: IpFamilies { has_ipv4: true, has_ipv6: true },
        }
    }
}
