//! Encodes nftables transactions for netlink. `nft` cannot be used, because it opens its own socket.
//!
//! The attribute numbers are those of `linux/netfilter/nf_tables.h`, whose names are in the comments.

mod attribute;
mod statement;

use std::net::IpAddr;

use netlink_packet_core::{DefaultMessage, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};

use self::attribute::{Attribute, encode_i32, encode_string, nest_attributes, serialize_attributes};
pub use self::statement::{Icmpv6, Protocol, Statement};
use super::netlink::serialize_message;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Ipv4 = libc::NFPROTO_IPV4 as isize,
    Ipv6 = libc::NFPROTO_IPV6 as isize,
    Inet = libc::NFPROTO_INET as isize,
    Netdev = libc::NFPROTO_NETDEV as isize,
}

impl From<IpAddr> for Family {
    fn from(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}

pub enum Hook<'a> {
    NatPrerouting,
    NatInput,
    NatOutput,
    NatPostrouting,
    Prerouting,
    Input,
    /// Runs after connection tracking has confirmed an IPv6 packet's connection, at priority `NF_IP6_PRI_LAST - 1`.
    InputAfterConntrack,
    Forward,
    Postrouting,
    /// The ingress of the named device.
    Ingress(&'a str),
    /// The egress of the named device. Requires Linux 5.16.
    Egress(&'a str),
}

impl Hook<'_> {
    fn build_attributes(&self) -> [Attribute; 2] {
        let (chain_type, hook_number, priority) = match self {
            Self::NatPrerouting => ("nat", libc::NF_INET_PRE_ROUTING, libc::NF_IP_PRI_NAT_DST),
            Self::NatOutput => ("nat", libc::NF_INET_LOCAL_OUT, libc::NF_IP_PRI_NAT_DST),
            Self::NatPostrouting => ("nat", libc::NF_INET_POST_ROUTING, libc::NF_IP_PRI_NAT_SRC),
            Self::NatInput => ("nat", libc::NF_INET_LOCAL_IN, libc::NF_IP_PRI_NAT_SRC),
            Self::Prerouting => ("filter", libc::NF_INET_PRE_ROUTING, 0),
            Self::InputAfterConntrack => ("filter", libc::NF_INET_LOCAL_IN, libc::NF_IP6_PRI_LAST),
            Self::Input => ("filter", libc::NF_INET_LOCAL_IN, 0),
            Self::Forward => ("filter", libc::NF_INET_FORWARD, 0),
            Self::Postrouting => ("filter", libc::NF_INET_POST_ROUTING, 0),
            Self::Ingress(_) => ("filter", libc::NF_NETDEV_INGRESS, 0),
            Self::Egress(_) => ("filter", libc::NF_NETDEV_EGRESS, 0),
        };
        // NFTA_HOOK_HOOKNUM, _PRIORITY, _DEV
        let mut hook_attributes = vec![encode_i32(1, hook_number), encode_i32(2, priority)];
        if let Self::Ingress(device_name) | Self::Egress(device_name) = self {
            hook_attributes.push(encode_string(3, device_name));
        }
        // NFTA_CHAIN_HOOK, _TYPE
        [nest_attributes(4, &hook_attributes), encode_string(7, chain_type)]
    }
}

/// Changes that the kernel applies atomically.
#[derive(Default)]
pub struct Batch {
    messages: Vec<Message>,
}

pub struct Table<'a> {
    batch: &'a mut Batch,
    family: Family,
    name: &'a str,
}

pub struct Chain<'a> {
    table: Table<'a>,
    name: &'a str,
}

impl Batch {
    /// Creates the table first, so that its absence is not an error.
    pub fn delete_table(&mut self, family: Family, name: &str) {
        let mut table = Table { batch: self, family, name };
        table.add_message(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, []);
        table.add_message(libc::NFT_MSG_DELTABLE, 0, []);
    }

    pub fn replace_table<'a>(&'a mut self, family: Family, name: &'a str) -> Table<'a> {
        self.delete_table(family, name);
        let mut table = Table { batch: self, family, name };
        table.add_message(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, []);
        table
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        if let Some(last_message) = self.messages.last_mut() {
            last_message.flags |= NLM_F_ACK;
        }
        let build_delimiter = |message_type| Message {
            message_type: message_type as u16,
            flags: 0,
            header: [libc::AF_UNSPEC as u8, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8],
            attributes: Vec::new(),
        };
        self.messages.insert(0, build_delimiter(libc::NFNL_MSG_BATCH_BEGIN));
        self.messages.push(build_delimiter(libc::NFNL_MSG_BATCH_END));
        self.messages.iter().flat_map(Message::to_bytes).collect()
    }
}

impl Table<'_> {
    /// A chain without a `hook` is the target of a jump. A base chain accepts what no rule drops.
    pub fn add_chain<'a>(&'a mut self, name: &'a str, hook: Option<Hook>) -> Chain<'a> {
        // NFTA_CHAIN_NAME
        let attributes = hook.iter().flat_map(Hook::build_attributes).chain([encode_string(3, name)]);
        self.add_message(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, attributes);
        Chain { table: Table { batch: self.batch, family: self.family, name: self.name }, name }
    }

    fn add_message(&mut self, message_type: i32, flags: u16, attributes: impl IntoIterator<Item = Attribute>) {
        self.batch.messages.push(Message {
            message_type: (libc::NFNL_SUBSYS_NFTABLES << 8 | message_type) as u16,
            flags,
            header: [self.family as u8, 0, 0, 0],
            // NFTA_TABLE_NAME, NFTA_CHAIN_TABLE or NFTA_RULE_TABLE
            attributes: [encode_string(1, self.name)].into_iter().chain(attributes).collect(),
        });
    }
}

impl Chain<'_> {
    pub fn add_rule(&mut self, statements: &[Statement]) -> &mut Self {
        let expressions: Vec<_> =
            statements.iter().flat_map(|statement| statement.build_expressions(self.table.family)).collect();
        // NFTA_RULE_CHAIN, _EXPRESSIONS
        let attributes = [encode_string(2, self.name), nest_attributes(4, &expressions)];
        self.table.add_message(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, attributes);
        self
    }
}

struct Message {
    message_type: u16,
    flags: u16,
    /// `struct nfgenmsg`.
    header: [u8; 4],
    attributes: Vec<Attribute>,
}

impl Message {
    fn to_bytes(&self) -> Vec<u8> {
        let payload = [&self.header[..], &serialize_attributes(&self.attributes)].concat();
        serialize_message(DefaultMessage::new(self.message_type, payload), self.flags)
    }
}
