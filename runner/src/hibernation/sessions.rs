//! Keeps the guest awake while a console, a forwarded port, a command or a shutdown uses it.
//!
//! Another process in the runner's container holds a session by staying connected to a unix socket.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use bellows_protocol::control::State;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use crate::server::control::ACCEPT_RETRY_DELAY;
use crate::vm::Vm;

/// Exists only if the guest can hibernate. The server writes one byte once the guest is awake.
const SESSION_SOCKET: &str = "/vm/session.sock";

#[derive(Clone, Default)]
pub struct Sessions {
    session_count: watch::Sender<usize>,
    is_shutting_down: Arc<AtomicBool>,
}

struct SessionGuard(Sessions);

impl Drop for SessionGuard {
    fn drop(&mut self) {
        self.0.session_count.send_modify(|session_count| *session_count -= 1);
    }
}

impl Sessions {
    /// Wakes the guest, and keeps it awake until the runner exits.
    pub fn begin_shutdown(&self) {
        self.is_shutting_down.store(true, Ordering::Relaxed);
        std::mem::forget(self.open_session());
    }

    pub(super) fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(Ordering::Relaxed)
    }

    fn open_session(&self) -> SessionGuard {
        self.session_count.send_modify(|session_count| *session_count += 1);
        SessionGuard(self.clone())
    }

    pub(super) fn has_session(&self) -> bool {
        *self.session_count.borrow() > 0
    }

    pub(super) async fn wait_for_session(&self) {
        let _ = self.session_count.subscribe().wait_for(|&session_count| session_count > 0).await;
    }

    pub(super) fn start_server(&self, vm: Arc<Vm>) -> Result<()> {
        let listener = UnixListener::bind(SESSION_SOCKET).with_context(|| format!("cannot bind {SESSION_SOCKET}"))?;
        let sessions = self.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(serve_session(vm.clone(), stream, sessions.open_session()))),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
                }
            }
        });
        Ok(())
    }
}

async fn serve_session(vm: Arc<Vm>, mut stream: UnixStream, _session: SessionGuard) -> std::io::Result<u8> {
    vm.wait_for_state(State::is_awake).await;
    stream.write_u8(0).await?;
    stream.read_u8().await
}

/// Wakes the guest from another process, and keeps it awake until the result is dropped.
pub async fn keep_guest_awake() -> Result<Option<UnixStream>> {
    if !Path::new(SESSION_SOCKET).exists() {
        return Ok(None);
    }
    let mut stream =
        UnixStream::connect(SESSION_SOCKET).await.with_context(|| format!("cannot connect to {SESSION_SOCKET}"))?;
    stream.read_u8().await.context("the runner exited before the guest woke")?;
    Ok(Some(stream))
}
