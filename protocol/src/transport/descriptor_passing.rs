//! Passes file descriptors over a Unix socket, with `SCM_RIGHTS`.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// Linux's `SCM_MAX_FD`. With a smaller buffer, a truncated list would leak the descriptors that were received.
const MAX_DESCRIPTOR_COUNT: usize = 253;

/// Returns the number of bytes of `data` that were sent. Never blocks.
pub fn send_with_descriptors(socket: impl AsFd, data: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let raw_descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let control_message = (!descriptors.is_empty()).then_some(ControlMessage::ScmRights(&raw_descriptors));
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    Ok(sendmsg::<()>(socket.as_fd().as_raw_fd(), &[IoSlice::new(data)], control_message.as_slice(), flags, None)?)
}

/// Receives one message. Fails if it is a packet of more than `max_bytes`.
pub fn receive_with_descriptors(socket: impl AsFd, max_bytes: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut data = vec![0; max_bytes];
    let mut control_buffer = nix::cmsg_space!([RawFd; MAX_DESCRIPTOR_COUNT]);
    let mut buffers = [IoSliceMut::new(&mut data)];
    let message =
        recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut buffers, Some(&mut control_buffer), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let mut descriptors = Vec::new();
    for control_message in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw_descriptors) = control_message {
            // SAFETY: the kernel has just created these descriptors, and nothing else owns them.
            descriptors
                .extend(raw_descriptors.into_iter().map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }));
        }
    }
    if message.flags.contains(MsgFlags::MSG_TRUNC) {
        return Err(io::Error::other(format!("the packet exceeds {max_bytes} bytes")));
    }
    let received_bytes = message.bytes;
    data.truncate(received_bytes);
    Ok((data, descriptors))
}
