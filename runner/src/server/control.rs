//! The control port. It serves QMP to the controller, and accepts connections from the VM's other pods.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bellows_protocol::qmp::Event;
use bellows_protocol::qmp::wire::{self, ErrorReply, Request};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::UnixListener;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::peer_tls::{ConnectionType, Peers, Stream};
use crate::vm::Vm;

/// Serves the same commands as the control port, to root in the runner's container.
pub const LOCAL_SOCKET: &str = "/vm/control.sock";

/// The maximum number of concurrent requests on one connection.
const MAX_CONCURRENT_REQUESTS: usize = 256;
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub trait Handler: Send + Sync + 'static {
    /// Returns the reply, or `None` if the outcome is unknown: an error reply would imply that nothing was executed.
    fn handle_request(&self, request: &Request) -> impl Future<Output = Option<Value>> + Send;

    /// Handles an authenticated connection from another pod of the VM.
    fn handle_peer_connection(&self, connection_type: ConnectionType, stream: Stream);
}

struct ControlServer<H> {
    vm: Arc<Vm>,
    handler: H,
    /// The task that serves the controller. A new connection from the controller aborts and replaces it.
    controller_session: Mutex<Option<AbortHandle>>,
}

/// Binds [`LOCAL_SOCKET`] and the TCP `port`, and serves both in background tasks.
pub async fn start_server(port: u16, vm: Arc<Vm>, peers: Arc<Peers>, handler: impl Handler) -> Result<()> {
    let server = Arc::new(ControlServer { vm, handler, controller_session: Mutex::default() });
    tokio::spawn(server.clone().accept_local_connections(UnixListener::bind(LOCAL_SOCKET)?));
    peers.listen(port, move |connection_type, stream| server.route_connection(connection_type, stream)).await.map(drop)
}

impl<H: Handler> ControlServer<H> {
    async fn accept_local_connections(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().serve_connection(stream))),
                Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    }

    fn route_connection(self: &Arc<Self>, connection_type: Option<ConnectionType>, stream: Stream) {
        if let Some(connection_type) = connection_type {
            return self.handler.handle_peer_connection(connection_type, stream);
        }
        let session = tokio::spawn(self.clone().serve_connection(stream)).abort_handle();
        let previous_session = self.controller_session.lock().expect("the mutex is not poisoned").replace(session);
        if let Some(previous_session) = previous_session {
            previous_session.abort();
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
        let (reader, mut writer) = tokio::io::split(stream);
        let request_lines = stream::unfold(BufReader::new(reader), async |mut reader| {
            Some((wire::read_line(&mut reader).await.ok()??, reader))
        });
        let mut replies =
            pin!(request_lines.map(|line| self.handle_line(line)).buffer_unordered(MAX_CONCURRENT_REQUESTS));
        let mut state_receiver = self.vm.subscribe_to_state();
        let mut events = self.vm.subscribe_to_events();
        state_receiver.mark_changed();
        loop {
            let message = tokio::select! {
                // A state change is sent before the reply to the command that caused it.
                biased;
                _ = state_receiver.changed() => json!(Event::new(&*state_receiver.borrow_and_update())),
                reply = replies.next() => match reply {
                    Some(Some(reply)) => reply,
                    Some(None) => continue,
                    None => return Ok(()),
                },
                // A client that has missed events is disconnected, so that it queries the state again.
                event = events.recv() => json!(event?),
            };
            wire::write_line(&mut writer, &message).await?;
        }
    }

    async fn handle_line(&self, line: Vec<u8>) -> Option<Value> {
        match serde_json::from_slice::<Request>(&line) {
            Ok(request) => self.handler.handle_request(&request).await,
            Err(error) => Some(json!({ "error": ErrorReply::new(error) })),
        }
    }
}
