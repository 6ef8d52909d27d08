//! Requests on a netlink socket that a tenant also holds.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::tun::build_interface_request;
use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage, NetlinkMessagePayload,
    NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::AddressMessage;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use nix::sys::socket::{MsgFlags, NetlinkAddr, recv, sendto};
use socket2::{Domain, Socket};

/// An error reply includes its request, and no single message is larger than this.
const MAX_REPLY_BYTES: usize = 4096;

nix::ioctl_readwrite_bad!(read_interface_index, libc::SIOCGIFINDEX, libc::ifreq);

pub struct NetlinkSocket(Socket);

impl NetlinkSocket {
    pub fn from_descriptor(descriptor: OwnedFd, expected_protocol: i32) -> Result<Self> {
        let socket = Socket::from(descriptor);
        let has_expected_protocol = socket.domain().is_ok_and(|domain| domain == Domain::from(libc::AF_NETLINK))
            && socket.protocol()?.map_or(0, i32::from) == expected_protocol;
        ensure!(has_expected_protocol, "the descriptor is not a netlink socket of protocol {expected_protocol}");
        Ok(Self(socket))
    }

    pub fn get_interface_index(&self, interface_name: &str) -> Result<u32> {
        let mut request = build_interface_request(interface_name, 0);
        // SAFETY: the call reads and writes only `request`, and sets this field of the union.
        let interface_index = unsafe {
            read_interface_index(self.0.as_raw_fd(), &mut request)
                .with_context(|| format!("cannot find the interface {interface_name}"))?;
            request.ifr_ifru.ifru_ifindex
        };
        Ok(interface_index.try_into()?)
    }

    /// Sets `flags` and `attributes`, and leaves the link's other flags unchanged.
    pub fn configure_link(&self, interface_name: &str, flags: LinkFlags, attributes: Vec<LinkAttribute>) -> Result<()> {
        let mut link_message = LinkMessage::default();
        link_message.header.index = self.get_interface_index(interface_name)?;
        link_message.header.flags = flags;
        link_message.header.change_mask = flags;
        link_message.attributes = attributes;
        self.execute_route_request(RouteNetlinkMessage::SetLink(link_message), 0)
            .with_context(|| format!("cannot configure the interface {interface_name}"))
    }

    pub fn add_address(&self, interface_name: &str, mut address_message: AddressMessage) -> Result<()> {
        address_message.header.index = self.get_interface_index(interface_name)?;
        let error_context = format!("cannot add {:?} to {interface_name}", address_message.attributes);
        self.execute_route_request(RouteNetlinkMessage::NewAddress(address_message), NLM_F_CREATE | NLM_F_REPLACE)
            .context(error_context)
    }

    pub fn execute_route_request(&self, request: RouteNetlinkMessage, flags: u16) -> Result<()> {
        self.execute_messages(&serialize_message(request, flags | NLM_F_ACK))
    }

    /// The last request in `messages` must have `NLM_F_ACK`, and no other, so that the first reply has the result.
    pub fn execute_messages(&self, messages: &[u8]) -> Result<()> {
        // Without an explicit address, the kernel also requires NET_ADMIN of the process that opened the socket.
        sendto(self.0.as_raw_fd(), messages, &NetlinkAddr::new(0, 0), MsgFlags::MSG_DONTWAIT)?;
        // The kernel replies during the send. A blocking receive would hang if the tenant read the reply first.
        let mut reply = [0; MAX_REPLY_BYTES];
        let reply_length =
            recv(self.0.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).context("cannot receive the netlink reply")?;
        match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&reply[..reply_length])?.payload {
            NetlinkPayload::Error(error) if error.is_ack() => Ok(()),
            NetlinkPayload::Error(error) => Err(error.to_io().into()),
            payload => bail!("the netlink reply is not an acknowledgement: {payload:?}"),
        }
    }
}

impl AsFd for NetlinkSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn serialize_message(request: impl NetlinkMessagePayload, flags: u16) -> Vec<u8> {
    let mut message = NetlinkMessage::new(Default::default(), NetlinkPayload::InnerMessage(request));
    message.header.flags = NLM_F_REQUEST | flags;
    let mut bytes = Vec::new();
    message.emit(&mut bytes).expect("a message is far below netlink's size limits");
    bytes
}

/// Treats the error `errno` as success.
pub fn ignore_errno(result: Result<()>, errno: i32) -> Result<()> {
    match result {
        Err(error) if error.downcast_ref().and_then(std::io::Error::raw_os_error) == Some(errno) => Ok(()),
        result => result,
    }
}
