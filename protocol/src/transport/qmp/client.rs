use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::wire::{self, ErrorReply, Request};
use super::{Error, Event};
use crate::transport::text::{MAX_ERROR_BYTES, truncate_middle};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BUFFER_BYTES: usize = 512;
const MAX_QUEUED_CALLS: usize = 16;
const MAX_QUEUED_EVENTS: usize = 256;
/// The limit on the total size of all unread events.
const MAX_QUEUED_EVENT_BYTES: usize = wire::MAX_RUNNER_LINE_BYTES as usize;

#[derive(Clone, Copy)]
struct Limits {
    max_line_bytes: u64,
    max_event_bytes: u64,
}

/// The permit is the event's share of [`MAX_QUEUED_EVENT_BYTES`].
type QueuedEvent = Box<(Event, OwnedSemaphorePermit)>;

type ReplySender = oneshot::Sender<Result<Value, ErrorReply>>;
/// Boxed, like events, because even an empty channel allocates 32 slots and the controller has two channels per VM.
type Call = Box<(Request, ReplySender)>;
type PendingCalls = Mutex<HashMap<u64, ReplySender>>;

/// The client side of a connection. Clones share the connection, which closes when the last one is dropped.
///
/// Calls may overlap, and reach the peer in the order in which they were first polled. Dropping a call at any point
/// leaves the connection usable.
#[derive(Clone, Debug)]
pub struct Client {
    call_sender: mpsc::Sender<Call>,
    timeout: Duration,
}

/// A connection's events, which end when it closes. Dropping this discards them.
///
/// Events are never dropped silently: if the queue overflows, the connection is closed.
#[derive(Debug)]
pub struct Events(mpsc::Receiver<QueuedEvent>);

impl Client {
    /// Starts a task that serves a stream to QEMU or to a guest's agent. For QEMU, execute `qmp_capabilities` first.
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Self, Events) {
        Self::with_limits(stream, Limits { max_line_bytes: wire::MAX_LINE_BYTES, max_event_bytes: 16 << 10 })
    }

    /// Like [`Self::new`], with the larger limits for a runner, which sends its whole state as one event.
    pub fn for_runner(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Self, Events) {
        Self::with_limits(
            stream,
            Limits { max_line_bytes: wire::MAX_RUNNER_LINE_BYTES, max_event_bytes: wire::MAX_RUNNER_LINE_BYTES },
        )
    }

    fn with_limits(stream: impl AsyncRead + AsyncWrite + Send + 'static, limits: Limits) -> (Self, Events) {
        let (call_sender, call_receiver) = mpsc::channel(MAX_QUEUED_CALLS);
        let (event_sender, event_receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (reader, writer) = tokio::io::split(stream);
        tokio::spawn(async move {
            let pending_calls = PendingCalls::default();
            let result = tokio::select! {
                result = send_requests(writer, call_receiver, &pending_calls) => result,
                result = receive_messages(reader, &event_sender, &pending_calls, limits) => result,
            };
            if let Err(error) = result {
                tracing::debug!(%error, "QMP connection failed");
            }
        });
        (Self { call_sender, timeout: DEFAULT_TIMEOUT }, Events(event_receiver))
    }

    /// Returns a client for the same connection with this `timeout` per call. The default is ten seconds.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { call_sender: self.call_sender.clone(), timeout }
    }

    pub async fn execute<C: qapi::Command>(&self, command: &C) -> Result<C::Ok, Error> {
        self.execute_json(C::NAME, command).await
    }

    /// Executes a command by name, for those whose type in qapi is outdated or far more verbose than its JSON.
    pub async fn execute_json<R: DeserializeOwned>(
        &self,
        command: &str,
        arguments: impl Serialize,
    ) -> Result<R, Error> {
        let build_malformed_error = |error: serde_json::Error| Error::Malformed {
            command: command.into(),
            detail: truncate_middle(&error.to_string(), MAX_ERROR_BYTES),
        };
        let arguments = serde_json::to_value(arguments).and_then(Map::deserialize).map_err(build_malformed_error)?;
        serde_json::from_value(self.execute_untyped(command, arguments).await?).map_err(build_malformed_error)
    }

    /// Like [`Self::execute_json`], but discards the reply's value.
    pub async fn execute_ignoring_reply(&self, command: &str, arguments: Value) -> Result<(), Error> {
        self.execute_json(command, arguments).await.map(|IgnoredAny| ())
    }

    pub async fn execute_untyped(&self, command: &str, arguments: Map<String, Value>) -> Result<Value, Error> {
        let call = async {
            let (reply_sender, reply_receiver) = oneshot::channel();
            let request = Request { execute: command.into(), arguments, id: Value::Null };
            self.call_sender.send(Box::new((request, reply_sender))).await.ok()?;
            reply_receiver.await.ok()
        };
        match tokio::time::timeout(self.timeout, call).await {
            Ok(Some(Ok(value))) => Ok(value),
            Ok(Some(Err(ErrorReply { class, desc }))) => {
                // The peer controls the text, which may be copied to a VM's status.
                let [class, description] = [class, desc].map(|text| truncate_middle(&text, MAX_ERROR_BYTES));
                Err(Error::Rejected { command: command.into(), class, description })
            }
            Ok(None) => Err(Error::Closed),
            Err(_) => Err(Error::TimedOut { command: command.into(), timeout: self.timeout }),
        }
    }
}

impl futures::Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_recv(context).map(|event| event.map(|queued_event| queued_event.0))
    }
}

async fn send_requests(
    mut writer: impl AsyncWrite + Unpin,
    mut call_receiver: mpsc::Receiver<Call>,
    pending_calls: &PendingCalls,
) -> io::Result<()> {
    let mut request_id = 0;
    while let Some(call) = call_receiver.recv().await {
        let (request, reply_sender) = *call;
        if reply_sender.is_closed() {
            continue;
        }
        request_id += 1;
        {
            let mut pending_calls = pending_calls.lock().expect("the lock is not poisoned");
            pending_calls.retain(|_, reply_sender| !reply_sender.is_closed());
            pending_calls.insert(request_id, reply_sender);
        }
        wire::write_line(&mut writer, &Request { id: request_id.into(), ..request }).await?;
    }
    Ok(())
}

#[derive(Deserialize)]
struct Message {
    id: Option<u64>,
    #[serde(default, rename = "return")]
    value: Value,
    error: Option<ErrorReply>,
    event: Option<String>,
    data: Option<Value>,
}

async fn receive_messages(
    reader: impl AsyncRead + Unpin,
    event_sender: &mpsc::Sender<QueuedEvent>,
    pending_calls: &PendingCalls,
    Limits { max_line_bytes, max_event_bytes }: Limits,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
    let queue_byte_semaphore = Arc::new(Semaphore::new(MAX_QUEUED_EVENT_BYTES));
    while let Some(line) = wire::read_line_with_limit(&mut reader, max_line_bytes).await? {
        match serde_json::from_slice(&line) {
            Ok(Message { event: Some(_), .. }) if line.len() as u64 > max_event_bytes => {
                return Err(io::Error::other(format!(
                    "a QMP event of {} bytes is longer than {max_event_bytes} bytes",
                    line.len()
                )));
            }
            Ok(Message { event: Some(name), data, .. }) => {
                let event = Event { name, data: data.unwrap_or_else(|| json!({})) };
                let permit = queue_byte_semaphore.clone().try_acquire_many_owned(line.len() as u32);
                let send_result = permit.map(|permit| event_sender.try_send(Box::new((event, permit))));
                if let Err(_) | Ok(Err(mpsc::error::TrySendError::Full(_))) = send_result {
                    return Err(io::Error::other(format!(
                        "the queue of unread QMP events is full \
                         (limits: {MAX_QUEUED_EVENTS} events, {MAX_QUEUED_EVENT_BYTES} bytes)"
                    )));
                }
                // Yields to the task that consumes the events, so that a burst does not overflow the queue.
                tokio::task::yield_now().await;
            }
            Ok(Message { id: Some(id), value, error, .. }) => {
                if let Some(reply_sender) = pending_calls.lock().expect("the lock is not poisoned").remove(&id) {
                    let _ = reply_sender.send(error.map_or(Ok(value), Err));
                }
            }
            // QEMU's greeting, or a partial line from before a guest reset.
            _ => {}
        }
    }
    Ok(())
}
