//! A tap device that receives a copy of each frame for one of the guest's interfaces, and can replay the frame.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::task::{Context, Poll, ready};

use anyhow::{Context as _, Result};
use bellows_protocol::guest_link::{GUEST_ADDRESS, GUEST_IPV6_ADDRESS};
use bellows_protocol::node_agent::{CapturedInterface, NetworkRequest};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::unix::AsyncFd;

use super::tap;
use crate::node_agent;

#[derive(Clone, Debug, PartialEq)]
pub struct GuestInterface {
    /// The index of the pod's interface. `None` for the primary interface.
    pub extra_interface_index: Option<u32>,
    pub mac: [u8; 6],
    /// The guest's addresses that the runner knows.
    pub addresses: Vec<IpAddr>,
}

impl GuestInterface {
    pub fn new_primary(mac: [u8; 6]) -> Self {
        Self { extra_interface_index: None, mac, addresses: vec![GUEST_ADDRESS.into(), GUEST_IPV6_ADDRESS.into()] }
    }
}

/// Each frame that is read or replayed starts with [`tap::VIRTIO_HEADER_BYTES`].
pub struct CaptureTap {
    pub interface: GuestInterface,
    file: AsyncFd<File>,
}

impl CaptureTap {
    /// The capture starts disabled.
    pub async fn open(interface: GuestInterface) -> Result<Self> {
        let extra_interface = interface
            .extra_interface_index
            .map(|interface_index| CapturedInterface { interface_index, mac: interface.mac });
        let descriptor = node_agent::configure_network(NetworkRequest::CaptureFrames { extra_interface }).await;
        let descriptor = descriptor.context("cannot capture the guest's traffic, which hibernation requires")?;
        tap::set_drop_filter(&descriptor, true)?;
        tap::enable_offloads(&descriptor)?;
        fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // SAFETY: a `File` owns its descriptor, and never replaces it.
        let file = unsafe { AsyncFd::register(File::from(descriptor)) }.map_err(io::Error::from)?;
        Ok(Self { interface, file })
    }

    pub fn set_enabled(&self, is_enabled: bool) -> nix::Result<()> {
        tap::set_drop_filter(&self.file, !is_enabled)
    }

    /// Returns the frame's length, or `None` if none is queued.
    pub fn try_read_frame(&self, buffer: &mut [u8]) -> Option<usize> {
        self.file.get_ref().read(buffer).ok()
    }

    pub fn poll_read_frame(&self, context: &mut Context, buffer: &mut [u8]) -> Poll<usize> {
        while let Ok(mut ready_guard) = ready!(self.file.poll_read_ready(context)) {
            match self.try_read_frame(buffer) {
                Some(frame_bytes) => return Poll::Ready(frame_bytes),
                None => ready_guard.clear_ready(),
            }
        }
        Poll::Pending
    }

    pub fn replay_frame(&self, frame: &[u8]) -> io::Result<()> {
        self.file.get_ref().write(frame).map(drop)
    }

    /// Sends `frame`, which has no virtio header, to the network of an extra interface.
    pub fn send_to_network(&self, frame: &[u8]) -> Result<()> {
        tap::write_frame(&self.file, frame)
    }
}
