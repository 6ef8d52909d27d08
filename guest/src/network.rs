//! Configuration of the guest's network interfaces, host name and resolver.

use std::fs;
use std::mem::{transmute, zeroed};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bellows_protocol::agent::SetUp;
use bellows_protocol::guest_link::{GATEWAY, GUEST_ADDRESS, NETMASK};
use bellows_protocol::network::Configure;
use libc::{__c_anonymous_ifr_ifru as IfreqValue, ifreq, rtentry, sockaddr, sockaddr_in};
use nix::sys::socket::SockaddrIn;
use qapi::Empty;

use crate::tools_disk::get_tools_path;
use crate::{disk_writes, ipv6};

/// The timeout for a hotplugged NIC to appear.
const INTERFACE_TIMEOUT: Duration = Duration::from_secs(10);

nix::ioctl_write_ptr_bad!(set_address, libc::SIOCSIFADDR, ifreq);
nix::ioctl_write_ptr_bad!(set_netmask, libc::SIOCSIFNETMASK, ifreq);
nix::ioctl_write_ptr_bad!(set_mtu, libc::SIOCSIFMTU, ifreq);
nix::ioctl_write_ptr_bad!(set_flags, libc::SIOCSIFFLAGS, ifreq);
nix::ioctl_write_ptr_bad!(send_ethtool_request, libc::SIOCETHTOOL, ifreq);
nix::ioctl_write_ptr_bad!(add_route, libc::SIOCADDRT, rtentry);

pub fn configure_pod_network(setup_request: &SetUp) -> Result<()> {
    configure_default_interfaces(setup_request)
        .with_context(|| format!("cannot set up eth0 with MTU {}", setup_request.mtu))?;
    let hostname = &setup_request.hostname;
    let hosts_content = format!("127.0.0.1 localhost\n::1 localhost\n{GUEST_ADDRESS} {hostname}\n");
    disk_writes::write_etc_file("hostname", &format!("{hostname}\n"))?;
    disk_writes::write_etc_file("hosts", &hosts_content)?;
    disk_writes::write_etc_file("resolv.conf", &setup_request.resolv_conf)
}

pub fn configure_extra_interface(Configure { mac, mtu, address }: Configure) -> Result<Empty> {
    let deadline = Instant::now() + INTERFACE_TIMEOUT;
    loop {
        if let Some(interface_name) = find_interface_by_mac(&mac) {
            let address = address.map(|address| (address.ip, address.to_netmask()));
            bring_up_interface(&interface_name, Some(mtu), address)
                .with_context(|| format!("cannot set up {interface_name} with MTU {mtu}"))?;
            return Ok(Empty {});
        }
        ensure!(
            Instant::now() < deadline,
            "no interface has the MAC {mac}: the kernel needs the NIC's driver (timed out after {INTERFACE_TIMEOUT:?})"
        );
        sleep(Duration::from_millis(10));
    }
}

/// Matches only interfaces with a device, because a bridge or VLAN on top of a NIC has the same MAC address.
fn find_interface_by_mac(mac: &str) -> Option<String> {
    let mut interfaces = fs::read_dir(get_tools_path("sys/class/net")).ok()?.flatten();
    let matching_interface = interfaces.find(|interface| {
        let interface_mac = fs::read_to_string(interface.path().join("address")).unwrap_or_default();
        interface_mac.trim_end().eq_ignore_ascii_case(mac) && interface.path().join("device").exists()
    });
    matching_interface?.file_name().into_string().ok()
}

/// A failure is not fatal, because a custom kernel may lack IPv6.
pub fn configure_ipv6(setup_request: &SetUp) {
    if setup_request.ip_families.has_ipv6
        && let Err(error) = ipv6::configure_interface("eth0", || bring_up_interface("eth0", None, None))
    {
        eprintln!("cannot configure IPv6 on eth0: {error:#}");
    }
}

fn configure_default_interfaces(setup_request: &SetUp) -> Result<()> {
    bring_up_interface("lo", None, None)?;
    bring_up_interface("eth0", Some(setup_request.mtu), Some((GUEST_ADDRESS, NETMASK)))?;
    if !setup_request.ip_families.has_ipv4 {
        return Ok(());
    }
    // SAFETY: all zeros are a valid `rtentry`, and the ioctl only reads it.
    unsafe {
        let default_route = rtentry {
            rt_dst: to_sockaddr(Ipv4Addr::UNSPECIFIED),
            rt_genmask: to_sockaddr(Ipv4Addr::UNSPECIFIED),
            rt_gateway: to_sockaddr(GATEWAY),
            rt_flags: libc::RTF_UP | libc::RTF_GATEWAY,
            ..zeroed()
        };
        add_route(open_ioctl_socket()?.as_raw_fd(), &default_route)?;
    }
    Ok(())
}

fn bring_up_interface(
    interface_name: &str,
    mtu: Option<u32>,
    address_and_mask: Option<(Ipv4Addr, Ipv4Addr)>,
) -> Result<()> {
    let socket = open_ioctl_socket()?;
    let socket = socket.as_raw_fd();
    // Only a multiqueue virtio NIC supports this.
    let _ = enable_all_queues(socket, interface_name);
    // SAFETY: each ioctl only reads the request, in which the matching union field is set.
    unsafe {
        if let Some(mtu) = mtu {
            set_mtu(socket, &build_ifreq(interface_name, IfreqValue { ifru_mtu: mtu.try_into()? }))?;
        }
        if let Some((ip, mask)) = address_and_mask {
            set_address(socket, &build_ifreq(interface_name, IfreqValue { ifru_addr: to_sockaddr(ip) }))?;
            set_netmask(socket, &build_ifreq(interface_name, IfreqValue { ifru_netmask: to_sockaddr(mask) }))?;
            enable_gratuitous_arp(interface_name)?;
        }
        set_flags(
            socket,
            &build_ifreq(interface_name, IfreqValue { ifru_flags: (libc::IFF_UP | libc::IFF_MULTICAST) as _ }),
        )?;
    }
    Ok(())
}

/// Makes the kernel announce the address when the link comes up, as neighbors may have cached another VM's MAC for it.
/// A hotplugged interface has `arp_notify` only after an ioctl has waited for its registration.
fn enable_gratuitous_arp(interface_name: &str) -> Result<()> {
    let parameter_path = get_tools_path(format!("proc/sys/net/ipv4/conf/{interface_name}/arp_notify"));
    fs::write(&parameter_path, "1").with_context(|| format!("cannot write {}", parameter_path.display()))
}

/// The kernel's `ethtool_channels`. Each array has the receive, transmit, other and combined queues.
#[repr(C)]
#[derive(Default)]
struct EthtoolChannels {
    command: u32,
    max_counts: [u32; 4],
    current_counts: [u32; 4],
}

/// The driver enables one queue for each CPU that is online when it loads, and none for CPUs that are added later.
fn enable_all_queues(socket: RawFd, interface_name: &str) -> nix::Result<()> {
    const ETHTOOL_GCHANNELS: u32 = 0x3c;
    const ETHTOOL_SCHANNELS: u32 = 0x3d;
    let call_ethtool = |channels: &mut EthtoolChannels| {
        // SAFETY: the kernel reads the request, and reads or writes only the `EthtoolChannels` that it points to.
        unsafe {
            send_ethtool_request(
                socket,
                &build_ifreq(interface_name, IfreqValue { ifru_data: std::ptr::from_mut(channels).cast() }),
            )
        }
    };
    let mut channels = EthtoolChannels { command: ETHTOOL_GCHANNELS, ..EthtoolChannels::default() };
    call_ethtool(&mut channels)?;
    call_ethtool(&mut EthtoolChannels { command: ETHTOOL_SCHANNELS, current_counts: channels.max_counts, ..channels })
        .map(drop)
}

fn open_ioctl_socket() -> Result<UdpSocket> {
    Ok(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?)
}

fn build_ifreq(interface_name: &str, value: IfreqValue) -> ifreq {
    let ifr_name = std::array::from_fn(|index| interface_name.as_bytes().get(index).map_or(0, |&byte| byte as _));
    ifreq { ifr_name, ifr_ifru: value }
}

fn to_sockaddr(ip: Ipv4Addr) -> sockaddr {
    // SAFETY: both types have the same size, and the kernel distinguishes them by the leading address family.
    unsafe { transmute::<sockaddr_in, sockaddr>(*SockaddrIn::from(SocketAddrV4::new(ip, 0)).as_ref()) }
}
