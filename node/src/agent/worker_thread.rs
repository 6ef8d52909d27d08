//! Runs an operation on a tenant's descriptors in a thread whose blocking system calls are interrupted after a timeout.
//!
//! Closing such a descriptor can block for as long as the tenant chooses, as with `SO_LINGER`. So can closing a socket
//! that has such a descriptor in its receive queue. A signal interrupts the blocked call.

use std::os::unix::thread::JoinHandleExt;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::pthread::pthread_kill;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

const STACK_BYTES: usize = 256 << 10;

/// Returns once `operation` has returned. The thread is signalled after each `timeout` until then.
pub async fn run_interruptibly(timeout: Duration, operation: impl FnOnce() + Send + 'static) -> Result<()> {
    // Installs a handler, without which the signal would terminate the process.
    drop(signal(SignalKind::user_defined1())?);
    let (completion_sender, mut completion_receiver) = oneshot::channel::<!>();
    let worker_thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _completion_sender = completion_sender;
        operation();
    })?;
    while tokio::time::timeout(timeout, &mut completion_receiver).await.is_err() {
        let _ = pthread_kill(worker_thread.as_pthread_t(), Signal::SIGUSR1);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use socket2::SockRef;

    use super::*;

    #[tokio::test]
    async fn closing_a_lingering_socket_is_interrupted() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.set_nonblocking(true).unwrap();
        while stream.write(&[0; 1 << 16]).is_ok() {}
        SockRef::from(&stream).set_linger(Some(Duration::from_hours(1))).unwrap();

        let close_future = run_interruptibly(Duration::from_millis(10), move || drop(stream));
        assert!(matches!(tokio::time::timeout(Duration::from_secs(60), close_future).await, Ok(Ok(()))));
    }
}
