//! A socket to QEMU that can carry a file descriptor along with a command, and can be reconnected to a new process.

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

use anyhow::Result;
use bellows_protocol::descriptor_passing::send_with_descriptors;
use bellows_protocol::qmp::{Client, Events};
use qapi::qmp::add_fd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::UnixStream;

/// Clones share the connection. While there is none, the client's reads and writes wait.
#[derive(Clone, Default)]
pub struct QemuSocket {
    connection: Arc<Mutex<Connection>>,
    add_fd_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Connection {
    stream: Option<UnixStream>,
    /// Sent with the next write. QEMU keeps it until a command consumes it.
    pending_descriptor: Option<OwnedFd>,
    read_waker: Option<Waker>,
    write_waker: Option<Waker>,
}

/// The client's end. Dropping it closes the connection.
struct ClientStream(QemuSocket);

impl QemuSocket {
    /// Must be called only once.
    pub fn create_client(&self) -> (Client, Events) {
        Client::new(ClientStream(self.clone()))
    }

    pub fn connect(&self, stream: UnixStream) {
        let mut connection = self.lock_connection();
        connection.stream = Some(stream);
        [connection.read_waker.take(), connection.write_waker.take()].into_iter().flatten().for_each(Waker::wake);
    }

    /// Closes the connection. The client stays open.
    pub fn disconnect(&self) {
        self.lock_connection().stream = None;
    }

    /// Returns the ID of QEMU's new fdset. `monitor` must be this socket's client.
    pub async fn add_fdset(&self, monitor: &Client, descriptor: OwnedFd) -> Result<RawFd> {
        let _command_guard = self.add_fd_lock.lock().await;
        self.lock_connection().pending_descriptor = Some(descriptor);
        Ok(monitor.execute(&add_fd { fdset_id: None, opaque: None }).await?.fdset_id.try_into()?)
    }

    fn lock_connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().expect("the mutex is not poisoned")
    }
}

impl Drop for ClientStream {
    fn drop(&mut self) {
        self.0.disconnect();
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut connection = self.0.lock_connection();
        connection.read_waker = Some(context.waker().clone());
        connection.stream.as_mut().map_or(Poll::Pending, |stream| Pin::new(stream).poll_read(context, buffer))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        let Connection { stream, pending_descriptor, write_waker, .. } = &mut *self.0.lock_connection();
        *write_waker = Some(context.waker().clone());
        let Some(stream) = stream.as_ref() else { return Poll::Pending };
        loop {
            ready!(stream.poll_write_ready(context))?;
            let descriptor = pending_descriptor.as_ref().map(AsFd::as_fd);
            match stream.try_io(Interest::WRITABLE, || send_with_descriptors(stream, data, descriptor.as_slice())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => {
                    *pending_descriptor = None;
                    return Poll::Ready(result);
                }
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.0.disconnect();
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use bellows_protocol::qmp::Error;
    use bellows_protocol::qmp::wire::{self, Request};
    use serde_json::json;
    use tokio::io::BufReader;

    use super::*;

    #[tokio::test]
    async fn a_client_outlives_a_disconnect_but_not_an_unexpected_close() {
        let socket = QemuSocket::default();
        let (client, _events) = socket.create_client();
        for process_index in 0..3 {
            socket.disconnect();
            let serve_command = async {
                tokio::task::yield_now().await;
                let (runner_stream, qemu_stream) = UnixStream::pair().unwrap();
                socket.connect(runner_stream);
                let mut qemu_stream = BufReader::new(qemu_stream);
                let line = wire::read_line(&mut qemu_stream).await.unwrap().unwrap();
                let reply = serde_json::from_slice::<Request>(&line).unwrap().build_reply(Ok(json!(process_index)));
                wire::write_line(&mut qemu_stream, &reply).await.unwrap();
                qemu_stream
            };
            let (reply, qemu_stream) = tokio::join!(client.execute_json("query-name", json!({})), serve_command);
            assert_eq!(reply, Ok(process_index));
            drop(qemu_stream);
        }
        assert_eq!(client.execute_ignoring_reply("query-name", json!({})).await, Err(Error::Closed));
    }
}
