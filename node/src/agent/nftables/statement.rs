//! The matches and actions of a rule, and the kernel's expressions that implement them.

use std::net::{IpAddr, Ipv6Addr};

use bellows_protocol::node_agent::PortRange;

use super::Family;
use super::attribute::{Attribute, encode_i32, encode_register_data, encode_string, nest_attributes};

const DATA_REGISTER: i32 = libc::NFT_REG_1;
/// The offsets of an address in the IPv4 header and in the IPv6 header.
const SOURCE_ADDRESS_OFFSETS: (i32, i32) = (12, 8);
const DESTINATION_ADDRESS_OFFSETS: (i32, i32) = (16, 24);
const SOURCE_MAC_OFFSET: i32 = 6;
const DESTINATION_PORT_OFFSET: i32 = 2;
const NEIGHBOR_TARGET_OFFSET: i32 = 8;
const ICMP_ECHO_REQUEST: u8 = 8;
const ICMP_PORT_UNREACHABLE: u8 = 3;
const ICMPV6_PORT_UNREACHABLE: u8 = 4;
const CT_STATE_INVALID: u32 = 1;
const CT_STATE_ESTABLISHED: u32 = 2;
const CT_STATE_RELATED: u32 = 4;
const CT_STATUS_DESTINATION_NAT: u32 = 1 << 5;

#[derive(Clone, Copy)]
pub enum Protocol {
    Tcp = libc::IPPROTO_TCP as isize,
    Udp = libc::IPPROTO_UDP as isize,
}

#[derive(Clone, Copy)]
pub enum Icmpv6 {
    EchoRequest = 128,
    RouterSolicitation = 133,
    NeighborSolicitation = 135,
    NeighborAdvertisement = 136,
}

/// An address and a prefix length that is a multiple of 8.
type Network = (IpAddr, u8);

#[derive(Clone, Copy)]
pub enum Statement<'a> {
    /// Matches the input interface's name.
    InputInterface(&'a str),
    InputLacksPrefix(&'a str),
    /// Matches the output interface's name.
    OutputInterface(&'a str),
    /// This or [`Self::IsIpv6`] must precede a match on an address, unless the table has the address's family.
    IsIpv4,
    IsIpv6,
    SourceMac([u8; 6]),
    SourceAddress(IpAddr),
    DestinationAddress(IpAddr),
    SourceNetwork(Network),
    DestinationNetwork(Network),
    SourcePort(Protocol, u16),
    DestinationPort(Protocol, u16),
    DestinationPorts(Protocol, PortRange),
    IsEchoRequest,
    Icmpv6Type(Icmpv6),
    /// Matches the target address of a neighbor solicitation.
    NeighborTarget(Ipv6Addr),
    HasMark(u32),
    IsValidConnection,
    IsEstablishedOrRelated,
    IsOriginalDirection,
    HasDestinationNat,
    Accept,
    Drop,
    Reject,
    Jump(&'a str),
    SetMark(u32),
    SourceNat(IpAddr),
    DestinationNat(IpAddr),
    Masquerade,
    /// Transmits the frame on the interface with this index.
    Forward(u32),
    /// Transmits a copy of the frame on the interface with this index.
    Mirror(u32),
    /// Routes a copy of an IPv6 packet to its destination, as if the pod had sent it.
    Duplicate,
}

impl Statement<'_> {
    pub(super) fn build_expressions(self, family: Family) -> Vec<Attribute> {
        match self {
            Self::InputInterface(interface_name) => {
                match_metadata(libc::NFT_META_IIFNAME, &[interface_name.as_bytes(), &[0]].concat())
            }
            Self::InputLacksPrefix(prefix) => {
                vec![load_metadata(libc::NFT_META_IIFNAME), compare_register(libc::NFT_CMP_NEQ, prefix.as_bytes())]
            }
            Self::OutputInterface(interface_name) => {
                match_metadata(libc::NFT_META_OIFNAME, &[interface_name.as_bytes(), &[0]].concat())
            }
            Self::IsIpv4 if family == Family::Netdev => {
                match_metadata(libc::NFT_META_PROTOCOL, &(libc::ETH_P_IP as u16).to_be_bytes())
            }
            Self::IsIpv4 => match_metadata(libc::NFT_META_NFPROTO, &[libc::NFPROTO_IPV4 as u8]),
            Self::IsIpv6 => match_metadata(libc::NFT_META_NFPROTO, &[libc::NFPROTO_IPV6 as u8]),
            Self::SourceMac(mac) => match_payload(libc::NFT_PAYLOAD_LL_HEADER, SOURCE_MAC_OFFSET, &mac),
            Self::SourceAddress(address) => match_network(SOURCE_ADDRESS_OFFSETS, to_host_network(address)),
            Self::DestinationAddress(address) => match_network(DESTINATION_ADDRESS_OFFSETS, to_host_network(address)),
            Self::SourceNetwork(network) => match_network(SOURCE_ADDRESS_OFFSETS, network),
            Self::DestinationNetwork(network) => match_network(DESTINATION_ADDRESS_OFFSETS, network),
            Self::SourcePort(protocol, port) => match_transport_header(protocol as u8, 0, &port.to_be_bytes()),
            Self::DestinationPort(protocol, port) => {
                match_transport_header(protocol as u8, DESTINATION_PORT_OFFSET, &port.to_be_bytes())
            }
            Self::DestinationPorts(protocol, (first_port, last_port)) => {
                let mut expressions = match_metadata(libc::NFT_META_L4PROTO, &[protocol as u8]);
                expressions.extend([
                    load_payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, size_of::<u16>()),
                    compare_register(libc::NFT_CMP_GTE, &first_port.to_be_bytes()),
                    compare_register(libc::NFT_CMP_LTE, &last_port.to_be_bytes()),
                ]);
                expressions
            }
            Self::IsEchoRequest => match_transport_header(libc::IPPROTO_ICMP as u8, 0, &[ICMP_ECHO_REQUEST]),
            Self::Icmpv6Type(icmp_type) => match_transport_header(libc::IPPROTO_ICMPV6 as u8, 0, &[icmp_type as u8]),
            Self::NeighborTarget(address) => {
                match_payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, NEIGHBOR_TARGET_OFFSET, &address.octets())
            }
            Self::HasMark(mark) => match_metadata(libc::NFT_META_MARK, &mark.to_ne_bytes()),
            Self::IsValidConnection => match_conntrack_flags(libc::NFT_CT_STATE, !CT_STATE_INVALID),
            Self::IsEstablishedOrRelated => {
                match_conntrack_flags(libc::NFT_CT_STATE, CT_STATE_ESTABLISHED | CT_STATE_RELATED)
            }
            Self::IsOriginalDirection => {
                vec![load_conntrack_key(libc::NFT_CT_DIRECTION), compare_register(libc::NFT_CMP_EQ, &[0])]
            }
            Self::HasDestinationNat => match_conntrack_flags(libc::NFT_CT_STATUS, CT_STATUS_DESTINATION_NAT),
            // NFTA_VERDICT_CODE, _CHAIN
            Self::Accept => vec![set_verdict(&[encode_i32(1, libc::NF_ACCEPT)])],
            Self::Drop => vec![set_verdict(&[encode_i32(1, libc::NF_DROP)])],
            Self::Jump(chain) => vec![set_verdict(&[encode_i32(1, libc::NFT_JUMP), encode_string(2, chain)])],
            Self::Reject => {
                let (reject_type, icmp_code) = match family {
                    Family::Ipv4 => (libc::NFT_REJECT_ICMP_UNREACH, ICMP_PORT_UNREACHABLE),
                    Family::Ipv6 => (libc::NFT_REJECT_ICMP_UNREACH, ICMPV6_PORT_UNREACHABLE),
                    _ => (libc::NFT_REJECT_ICMPX_UNREACH, libc::NFT_REJECT_ICMPX_PORT_UNREACH as u8),
                };
                // NFTA_REJECT_TYPE, _ICMP_CODE
                vec![build_expression("reject", &[encode_i32(1, reject_type), Attribute::new(2, vec![icmp_code])])]
            }
            // NFTA_META_KEY, _SREG
            Self::SetMark(mark) => vec![
                set_register(&mark.to_ne_bytes()),
                build_expression("meta", &[encode_i32(2, libc::NFT_META_MARK), encode_i32(3, DATA_REGISTER)]),
            ],
            Self::SourceNat(address) => translate_address(libc::NFT_NAT_SNAT, address),
            Self::DestinationNat(address) => translate_address(libc::NFT_NAT_DNAT, address),
            // NFTA_DUP_SREG_ADDR
            Self::Duplicate => vec![
                load_payload(libc::NFT_PAYLOAD_NETWORK_HEADER, DESTINATION_ADDRESS_OFFSETS.1, size_of::<Ipv6Addr>()),
                build_expression("dup", &[encode_i32(1, DATA_REGISTER)]),
            ],
            Self::Masquerade => vec![build_expression("masq", &[])],
            // NFTA_DUP_SREG_DEV
            Self::Mirror(interface_index) => {
                vec![
                    set_register(&interface_index.to_ne_bytes()),
                    build_expression("dup", &[encode_i32(2, DATA_REGISTER)]),
                ]
            }
            // NFTA_FWD_SREG_DEV
            Self::Forward(interface_index) => {
                vec![
                    set_register(&interface_index.to_ne_bytes()),
                    build_expression("fwd", &[encode_i32(1, DATA_REGISTER)]),
                ]
            }
        }
    }
}

fn match_metadata(key: i32, value: &[u8]) -> Vec<Attribute> {
    vec![load_metadata(key), compare_register(libc::NFT_CMP_EQ, value)]
}

fn to_octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn to_host_network(address: IpAddr) -> Network {
    (address, if address.is_ipv4() { 32 } else { 128 })
}

fn match_network((ipv4_offset, ipv6_offset): (i32, i32), (address, prefix_length): Network) -> Vec<Attribute> {
    let offset = if address.is_ipv4() { ipv4_offset } else { ipv6_offset };
    match_payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, &to_octets(address)[..usize::from(prefix_length / 8)])
}

fn translate_address(nat_type: i32, address: IpAddr) -> Vec<Attribute> {
    // NFTA_NAT_TYPE, _FAMILY, _REG_ADDR_MIN
    let attributes =
        [encode_i32(1, nat_type), encode_i32(2, Family::from(address) as i32), encode_i32(3, DATA_REGISTER)];
    vec![set_register(&to_octets(address)), build_expression("nat", &attributes)]
}

fn match_transport_header(protocol: u8, offset: i32, value: &[u8]) -> Vec<Attribute> {
    let protocol_match = match_metadata(libc::NFT_META_L4PROTO, &[protocol]);
    [protocol_match, match_payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, value)].concat()
}

fn match_payload(base: i32, offset: i32, value: &[u8]) -> Vec<Attribute> {
    vec![load_payload(base, offset, value.len()), compare_register(libc::NFT_CMP_EQ, value)]
}

fn load_payload(base: i32, offset: i32, length: usize) -> Attribute {
    // NFTA_PAYLOAD_DREG, _BASE, _OFFSET, _LEN
    let attributes =
        [encode_i32(1, DATA_REGISTER), encode_i32(2, base), encode_i32(3, offset), encode_i32(4, length as i32)];
    build_expression("payload", &attributes)
}

/// Matches if any bit of `mask` is set.
fn match_conntrack_flags(key: i32, mask: u32) -> Vec<Attribute> {
    // NFTA_BITWISE_SREG, _DREG, _LEN, _MASK, _XOR
    let attributes = [
        encode_i32(1, DATA_REGISTER),
        encode_i32(2, DATA_REGISTER),
        encode_i32(3, 4),
        encode_register_data(4, &mask.to_ne_bytes()),
        encode_register_data(5, &[0; 4]),
    ];
    vec![
        load_conntrack_key(key),
        build_expression("bitwise", &attributes),
        compare_register(libc::NFT_CMP_NEQ, &[0; 4]),
    ]
}

fn load_metadata(key: i32) -> Attribute {
    // NFTA_META_DREG, _KEY
    build_expression("meta", &[encode_i32(1, DATA_REGISTER), encode_i32(2, key)])
}

fn load_conntrack_key(key: i32) -> Attribute {
    // NFTA_CT_DREG, _KEY
    build_expression("ct", &[encode_i32(1, DATA_REGISTER), encode_i32(2, key)])
}

fn compare_register(operator: i32, value: &[u8]) -> Attribute {
    // NFTA_CMP_SREG, _OP, _DATA
    build_expression("cmp", &[encode_i32(1, DATA_REGISTER), encode_i32(2, operator), encode_register_data(3, value)])
}

fn set_register(value: &[u8]) -> Attribute {
    // NFTA_IMMEDIATE_DREG, _DATA
    build_expression("immediate", &[encode_i32(1, DATA_REGISTER), encode_register_data(2, value)])
}

fn set_verdict(verdict: &[Attribute]) -> Attribute {
    // NFTA_IMMEDIATE_DATA, NFTA_DATA_VERDICT
    let verdict_data = nest_attributes(2, &[nest_attributes(2, verdict)]);
    build_expression("immediate", &[encode_i32(1, libc::NFT_REG_VERDICT), verdict_data])
}

fn build_expression(name: &str, attributes: &[Attribute]) -> Attribute {
    // NFTA_LIST_ELEM, NFTA_EXPR_NAME, NFTA_EXPR_DATA
    nest_attributes(1, &[encode_string(1, name), nest_attributes(2, attributes)])
}
