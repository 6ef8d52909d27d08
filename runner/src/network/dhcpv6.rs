//! A DHCPv6 server with one address for the guest's primary interface.

use std::net::{Ipv6Addr, SocketAddr};

use anyhow::Result;
use bellows_protocol::guest_link::{GATEWAY_MAC, GUEST_IPV6_ADDRESS};
use bellows_protocol::node_agent::PRIMARY_TAP_NAME;
use dhcproto::v6::{
    DhcpOption, DhcpOptions, IAAddr, IANA, Message, MessageType, OptionCode, SERVER_PORT, Status, StatusCode,
};
use dhcproto::{Decodable, Decoder, Encodable};
use nix::net::if_::if_nametoindex;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::settings::Settings;

const ALL_SERVERS_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2);
const INFINITE_LIFETIME: u32 = u32::MAX;
/// A client does not wait for other servers after an advertisement with this preference.
const MAX_PREFERENCE: u8 = 255;
/// The DUID type for a link-layer address, and the hardware type of Ethernet.
const DUID_PREFIX: [u8; 4] = [0, 3, 0, 1];

pub fn start_server(settings: Settings) -> Result<()> {
    let socket = Socket::new(Domain::IPV6, Type::DGRAM.nonblocking(), None)?;
    socket.set_only_v6(true)?;
    socket.bind_device(Some(PRIMARY_TAP_NAME.as_bytes()))?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, SERVER_PORT)).into())?;
    socket.join_multicast_v6(&ALL_SERVERS_ADDRESS, if_nametoindex(PRIMARY_TAP_NAME)?)?;
    let socket = UdpSocket::from_std(socket.into())?;
    tokio::spawn(async move {
        let mut packet = [0; 1500];
        while let Ok((packet_bytes, client_address)) = socket.recv_from(&mut packet).await {
            // The guest controls the packet, so a panic in the parser must not stop the server.
            let reply = std::panic::catch_unwind(|| {
                let request = Message::decode(&mut Decoder::new(&packet[..packet_bytes])).ok()?;
                build_reply(&request, &settings)?.to_vec().ok()
            });
            if let Ok(Some(reply)) = reply {
                let _ = socket.send_to(&reply, client_address).await;
            }
        }
    });
    Ok(())
}

fn build_reply(request: &Message, settings: &Settings) -> Option<Message> {
    let build_status = |status| DhcpOption::StatusCode(StatusCode { status, msg: String::new() });
    let find_option = |code| request.opts().get(code).cloned();
    let lease = find_option(OptionCode::IANA).and_then(assign_address);
    let (message_type, options) = match request.msg_type() {
        MessageType::Solicit => match find_option(OptionCode::RapidCommit) {
            Some(rapid_commit) => (MessageType::Reply, [lease, Some(rapid_commit)]),
            None => (MessageType::Advertise, [lease, Some(DhcpOption::Preference(MAX_PREFERENCE))]),
        },
        MessageType::Request | MessageType::Renew | MessageType::Rebind | MessageType::InformationRequest => {
            (MessageType::Reply, [lease, None])
        }
        // The client then solicits again, and drops any address that its disk image had stored.
        MessageType::Confirm => (MessageType::Reply, [Some(build_status(Status::NotOnLink)), None]),
        MessageType::Release | MessageType::Decline => {
            (MessageType::Reply, [Some(build_status(Status::Success)), None])
        }
        _ => return None,
    };
    let (name_servers, search_domains) = (settings.list_name_servers(), settings.list_search_domains());
    let common_options = [
        find_option(OptionCode::ClientId),
        Some(DhcpOption::ServerId([&DUID_PREFIX[..], &GATEWAY_MAC].concat())),
        (!name_servers.is_empty()).then_some(DhcpOption::DomainNameServers(name_servers)),
        (!search_domains.is_empty()).then_some(DhcpOption::DomainSearchList(search_domains)),
    ];
    let mut reply = Message::new_with_id(message_type, request.xid());
    options.into_iter().chain(common_options).flatten().for_each(|option| reply.opts_mut().insert(option));
    Some(reply)
}

/// Returns the client's identity association, with the guest's address.
fn assign_address(requested_association: DhcpOption) -> Option<DhcpOption> {
    let DhcpOption::IANA(IANA { id, .. }) = requested_association else { return None };
    let mut association = IANA { id, t1: INFINITE_LIFETIME, t2: INFINITE_LIFETIME, opts: DhcpOptions::new() };
    association.opts.insert(DhcpOption::IAAddr(IAAddr {
        addr: GUEST_IPV6_ADDRESS,
        preferred_life: INFINITE_LIFETIME,
        valid_life: INFINITE_LIFETIME,
        opts: DhcpOptions::new(),
    }));
    Some(DhcpOption::IANA(association))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send_request(message_type: MessageType, extra_option: Option<DhcpOption>) -> Message {
        let mut request = Message::new(message_type);
        let association = DhcpOption::IANA(IANA { id: 7, t1: 0, t2: 0, opts: DhcpOptions::new() });
        for option in [association, DhcpOption::ClientId(vec![1, 2, 3])].into_iter().chain(extra_option) {
            request.opts_mut().insert(option);
        }
        let reply = build_reply(&request, &Settings::build_dual_stack_example()).unwrap();
        assert_eq!(reply.xid(), request.xid());
        Message::decode(&mut Decoder::new(&reply.to_vec().unwrap())).unwrap()
    }

    #[test]
    fn a_lease_has_the_guests_address_and_only_the_ipv6_name_servers() {
        let reply = send_request(MessageType::Request, None);
        let get_option = |code| reply.opts().get(code).unwrap().clone();
        let DhcpOption::IANA(IANA { id: 7, opts, .. }) = get_option(OptionCode::IANA) else { panic!("{reply:?}") };
        let Some(DhcpOption::IAAddr(address)) = opts.get(OptionCode::IAAddr) else { panic!("{reply:?}") };
        assert_eq!(address.addr, GUEST_IPV6_ADDRESS);
        assert_eq!(get_option(OptionCode::ClientId), DhcpOption::ClientId(vec![1, 2, 3]));
        let expected_servers = DhcpOption::DomainNameServers(vec!["fd00::a".parse().unwrap()]);
        assert_eq!(get_option(OptionCode::DomainNameServers), expected_servers);
    }

    #[test]
    fn a_solicit_is_committed_only_with_rapid_commit() {
        assert_eq!(send_request(MessageType::Solicit, None).msg_type(), MessageType::Advertise);
        assert_eq!(send_request(MessageType::Solicit, Some(DhcpOption::RapidCommit)).msg_type(), MessageType::Reply);
    }
}
