//! CPU onlining and offlining. The kernel leaves a hotplugged CPU offline.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bellows_protocol::control::SetOnlineCpus;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType};

use crate::tools_disk::get_tools_path;

const HOTPLUG_TIMEOUT: Duration = Duration::from_secs(3);

pub fn set_online_count(SetOnlineCpus { count: desired_count }: SetOnlineCpus) -> Result<u32> {
    let deadline = Instant::now() + HOTPLUG_TIMEOUT;
    // Subscribe before reading sysfs, so that no hotplug event is missed.
    let uevent_socket = UeventSocket::open()?;
    loop {
        for (index, cpu) in list_present_cpus()?.iter().enumerate() {
            cpu.set_online_state(index < desired_count as usize)?;
        }
        let online_count = count_online_cpus()?;
        let remaining_time = deadline.saturating_duration_since(Instant::now());
        if online_count == desired_count || remaining_time.is_zero() {
            return Ok(online_count);
        }
        uevent_socket.wait_for_cpu_event(remaining_time.try_into()?)?;
    }
}

pub fn count_online_cpus() -> Result<u32> {
    Ok(list_present_cpus()?.iter().filter(|cpu| cpu.is_online()).count() as u32)
}

/// Returns the number of running and runnable threads, excluding the calling thread.
pub fn count_runnable_threads() -> Result<u32> {
    let load_text = fs::read_to_string(get_tools_path("proc/loadavg"))?;
    let thread_count = load_text.split([' ', '/']).nth(3).and_then(|count_text| count_text.parse::<u32>().ok());
    Ok(thread_count.with_context(|| format!("cannot parse /proc/loadavg: {load_text:?}"))?.saturating_sub(1))
}

/// Calls `handle_change` after each batch of CPU uevents.
pub fn watch_cpu_changes(mut handle_change: impl FnMut() -> Result<()>) -> Result<()> {
    let uevent_socket = UeventSocket::open()?;
    loop {
        if uevent_socket.wait_for_cpu_event(PollTimeout::NONE).unwrap_or_default() {
            handle_change()?;
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cpu(u32);

fn list_present_cpus() -> Result<Vec<Cpu>> {
    let entries = fs::read_dir(get_tools_path("sys/devices/system/cpu"))?.flatten();
    let mut cpus: Vec<_> =
        entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix("cpu")?.parse().ok()).map(Cpu).collect();
    cpus.sort();
    Ok(cpus)
}

impl Cpu {
    fn get_online_path(&self) -> PathBuf {
        get_tools_path(format!("sys/devices/system/cpu/cpu{}/online", self.0))
    }

    /// CPU 0 has no `online` file.
    fn is_online(&self) -> bool {
        self.0 == 0 || fs::read(self.get_online_path()).is_ok_and(|state| state.starts_with(b"1"))
    }

    fn set_online_state(&self, should_be_online: bool) -> Result<()> {
        // A CPU that was just hotplugged has no `online` file yet. Its uevent triggers another attempt.
        if self.0 == 0 || self.is_online() == should_be_online || !self.get_online_path().exists() {
            return Ok(());
        }
        fs::write(self.get_online_path(), if should_be_online { "1" } else { "0" })
            .with_context(|| format!("cannot set online={should_be_online} for CPU {}", self.0))
    }
}

struct UeventSocket(OwnedFd);

impl UeventSocket {
    fn open() -> Result<Self> {
        let address_family = AddressFamily::Netlink;
        let protocol = SockProtocol::NetlinkKObjectUEvent;
        let socket = socket::socket(address_family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol)?;
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 1))?;
        Ok(Self(socket))
    }

    /// Waits up to `timeout` for uevents, drains the socket, and returns whether any may concern a CPU.
    fn wait_for_cpu_event(&self, timeout: PollTimeout) -> Result<bool> {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout)?;
        let (mut header, mut has_cpu_event) = ([0; 64], false);
        loop {
            has_cpu_event |= match socket::recv(self.0.as_raw_fd(), &mut header, MsgFlags::MSG_DONTWAIT) {
                Ok(byte_count) => String::from_utf8_lossy(&header[..byte_count]).contains("@/devices/system/cpu/"),
                Err(nix::Error::ENOBUFS) => true,
                Err(_) => return Ok(has_cpu_event),
            };
        }
    }
}
