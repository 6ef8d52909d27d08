//! A DHCP server with one address for the one client of a tap device.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;

use anyhow::Result;
use bellows_protocol::guest_link::{GATEWAY, GUEST_ADDRESS, NETMASK};
use bellows_protocol::network::Address;
use dhcproto::v4::{CLIENT_PORT, DhcpOption, Message, MessageType, Opcode, SERVER_PORT};
use dhcproto::{Decodable, Decoder, Encodable};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::settings::Settings;

const LEASE_SECONDS: u32 = 365 * 24 * 3600;
/// Some clients drop a reply that is shorter than the minimum BOOTP message.
const MIN_REPLY_BYTES: usize = 300;

pub struct Lease {
    address: Ipv4Addr,
    options: Vec<DhcpOption>,
}

impl Lease {
    pub fn for_pod_network(settings: &Settings) -> Self {
        let (name_servers, search_domains) = (settings.list_name_servers(), settings.list_search_domains());
        let mut lease = Self::new(GUEST_ADDRESS, NETMASK, settings.mtu, LEASE_SECONDS);
        lease.options.push(DhcpOption::Hostname(settings.hostname.clone()));
        lease.options.extend(settings.ip_families.has_ipv4.then(|| DhcpOption::Router(vec![GATEWAY])));
        lease.options.extend((!name_servers.is_empty()).then_some(DhcpOption::DomainNameServer(name_servers)));
        lease.options.extend((!search_domains.is_empty()).then_some(DhcpOption::DomainSearch(search_domains)));
        lease
    }

    /// The lease is infinite, as a renewal would go to the gateway, which is on the guest's primary interface.
    pub fn for_extra_network(address: Address, mtu: u32) -> Self {
        Self::new(address.ip, address.to_netmask(), mtu, u32::MAX)
    }

    fn new(address: Ipv4Addr, netmask: Ipv4Addr, mtu: u32, lease_seconds: u32) -> Self {
        let mut options = vec![DhcpOption::AddressLeaseTime(lease_seconds), DhcpOption::SubnetMask(netmask)];
        options.extend(mtu.try_into().ok().map(DhcpOption::InterfaceMtu));
        Self { address, options }
    }
}

/// A DHCP server. It runs until it is dropped, unless its task is detached.
pub type Server = JoinSet<()>;

/// Calls `on_os_request` whenever a client other than the firmware requests the lease.
pub fn start_server(tap_name: &str, lease: Lease, on_os_request: impl Fn() + Send + 'static) -> Result<Server> {
    let socket = bind_socket(tap_name)?;
    let mut server = Server::new();
    server.spawn(async move {
        let mut packet = [0; 1500];
        while let Ok(packet_bytes) = socket.recv(&mut packet).await {
            // The guest controls the packet, so a panic in the parser must not stop the server.
            let reply = std::panic::catch_unwind(|| {
                let request = Message::decode(&mut Decoder::new(&packet[..packet_bytes])).ok()?;
                Some((build_reply(&request, &lease)?.to_vec().ok()?, is_os_request(&request)))
            });
            if let Ok(Some((mut reply, is_os_request))) = reply {
                reply.resize(reply.len().max(MIN_REPLY_BYTES), 0);
                let _ = socket.send_to(&reply, (Ipv4Addr::BROADCAST, CLIENT_PORT)).await;
                if is_os_request {
                    on_os_request();
                }
            }
        }
    });
    Ok(server)
}

/// Firmware identifies itself in the vendor class during a network boot, as the PXE and UEFI specifications require.
fn is_os_request(request: &Message) -> bool {
    let is_firmware = request.opts().iter().any(|(_, option)| match option {
        DhcpOption::ClassIdentifier(vendor_class) => {
            vendor_class.starts_with(b"PXEClient") || vendor_class.starts_with(b"HTTPClient")
        }
        _ => false,
    });
    request.opts().msg_type() == Some(MessageType::Request) && !is_firmware
}

fn bind_socket(tap_name: &str) -> Result<UdpSocket> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket::socket(AddressFamily::Inet, SockType::Datagram, flags, None)?;
    socket::setsockopt(&socket, sockopt::BindToDevice, &tap_name.into())?;
    socket::setsockopt(&socket, sockopt::Broadcast, &true)?;
    // A tap device leaves checksums partial, and clients that read raw packets would drop them as corrupt.
    let option_value: libc::c_int = 1;
    // SAFETY: the pointer and the length are those of `option_value`.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NO_CHECK, (&raw const option_value).cast(), 4)
    })?;
    socket::bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, SERVER_PORT)))?;
    Ok(UdpSocket::from_std(socket.into())?)
}

fn build_reply(request: &Message, lease: &Lease) -> Option<Message> {
    let requests_other_address = request.opts().iter().any(|(_, option)| match option {
        DhcpOption::RequestedIpAddress(requested_address) => *requested_address != lease.address,
        _ => false,
    });
    let message_type = match request.opts().msg_type()? {
        MessageType::Discover => MessageType::Offer,
        MessageType::Request if requests_other_address => MessageType::Nak,
        MessageType::Request => MessageType::Ack,
        _ => return None,
    };
    let unspecified_address = Ipv4Addr::UNSPECIFIED;
    let client_address = if message_type == MessageType::Nak { unspecified_address } else { lease.address };
    let mut reply = Message::new_with_id(
        request.xid(),
        unspecified_address,
        client_address,
        unspecified_address,
        unspecified_address,
        request.chaddr(),
    );
    reply.set_opcode(Opcode::BootReply).set_flags(request.flags());
    let options = [DhcpOption::MessageType(message_type), DhcpOption::ServerIdentifier(GATEWAY)];
    for option in options.into_iter().chain(lease.options.iter().filter(|_| message_type != MessageType::Nak).cloned())
    {
        reply.opts_mut().insert(option);
    }
    Some(reply)
}

#[cfg(test)]
mod tests {
    use dhcproto::Name;
    use dhcproto::v4::OptionCode;

    use super::*;

    fn send_request(message_type: MessageType, requested_address: Ipv4Addr) -> Message {
        let mut request = Message::default();
        request.opts_mut().insert(DhcpOption::MessageType(message_type));
        request.opts_mut().insert(DhcpOption::RequestedIpAddress(requested_address));
        let reply = build_reply(&request, &Lease::for_pod_network(&Settings::build_dual_stack_example())).unwrap();
        Message::decode(&mut Decoder::new(&reply.to_vec().unwrap())).unwrap()
    }

    #[test]
    fn a_lease_has_the_pods_dns_and_mtu() {
        let lease = send_request(MessageType::Request, GUEST_ADDRESS);
        let get_option = |code| lease.opts().get(code).unwrap().clone();
        assert_eq!(lease.yiaddr(), GUEST_ADDRESS);
        assert_eq!(
            get_option(OptionCode::DomainNameServer),
            DhcpOption::DomainNameServer(vec![[10, 96, 0, 10].into()])
        );
        assert_eq!(get_option(OptionCode::InterfaceMtu), DhcpOption::InterfaceMtu(1450));
        let DhcpOption::DomainSearch(search_domains) = get_option(OptionCode::DomainSearch) else {
            panic!("the reply has no domain search list")
        };
        assert_eq!(search_domains.iter().map(Name::to_ascii).collect::<Vec<_>>(), ["a.svc.", "svc."]);
    }

    #[test]
    fn a_firmware_request_is_not_an_os_request() {
        for (message_type, vendor_class, expected_result) in [
            (MessageType::Request, "udhcp 1.37.0", true),
            (MessageType::Discover, "udhcp 1.37.0", false),
            (MessageType::Request, "PXEClient:Arch:00007:UNDI:003001", false),
            (MessageType::Request, "HTTPClient:Arch:00016:UNDI:003001", false),
        ] {
            let mut request = Message::default();
            request.opts_mut().insert(DhcpOption::MessageType(message_type));
            request.opts_mut().insert(DhcpOption::ClassIdentifier(vendor_class.into()));
            assert_eq!(is_os_request(&request), expected_result, "{message_type:?} from {vendor_class}");
        }
    }

    #[test]
    fn a_request_for_a_stale_address_gets_a_nak() {
        let stale_address = Ipv4Addr::new(10, 0, 2, 15);
        assert_eq!(send_request(MessageType::Request, stale_address).opts().msg_type(), Some(MessageType::Nak));
        assert_eq!(send_request(MessageType::Discover, stale_address).yiaddr(), GUEST_ADDRESS);
    }
}
