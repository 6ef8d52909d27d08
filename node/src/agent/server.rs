//! One listening socket for each device ID of the resource `neonvm/node-agent`.
//!
//! A socket serves one request at a time, at a limited rate, so a pod can delay only its own requests.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::descriptor_passing::{receive_with_descriptors, send_with_descriptors};
use bellows_protocol::node_agent::{MAX_PACKET_BYTES, Reply, Request, SOCKET_FILE_NAME};
use bellows_protocol::text::{MAX_ERROR_BYTES, truncate_middle};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use super::descriptors::{NetworkNamespace, PodDescriptors};
use super::disk_transfer::{DiskOffer, take_disk};
use super::interfaces::execute_request;
use super::request::parse_request;
use super::worker_thread::run_interruptibly;

/// Kubelet keeps the subdirectories of its device plugin directory when it restarts.
const BASE_DIRECTORY: &str = "/var/lib/kubelet/device-plugins/bellows-agent";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The minimum interval between the requests of one pod.
const REQUEST_INTERVAL: Duration = Duration::from_millis(50);
const LISTEN_BACKLOG: i32 = 8;
/// The SELinux label of files that every container may use.
const SHARED_SELINUX_LABEL: &[u8] = b"system_u:object_r:container_file_t:s0";

/// A pod mounts the directory rather than the socket, so that it can connect after an agent restart.
pub fn format_socket_directory(device_id: &str) -> String {
    format!("{BASE_DIRECTORY}/{device_id}")
}

/// Rebinds the sockets whenever kubelet connects and updates `host_namespace`. If two agents run on the node, as during
/// an upgrade, the one that is registered with kubelet then owns them.
pub async fn serve_pods(device_count: usize, host_namespace: watch::Receiver<Option<NetworkNamespace>>) -> Result<!> {
    let (_, max_open_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, max_open_files, max_open_files)?;
    let mut listener_tasks: JoinSet<_> =
        (0..device_count).map(|device_id| serve_device_socket(device_id, host_namespace.clone())).collect();
    listener_tasks.join_next().await.context("device_count is 0")??
}

async fn serve_device_socket(
    device_id: usize,
    mut namespace_receiver: watch::Receiver<Option<NetworkNamespace>>,
) -> Result<!> {
    let socket_directory = format_socket_directory(&device_id.to_string());
    loop {
        let Some(host_namespace) = *namespace_receiver.borrow_and_update() else {
            namespace_receiver.changed().await?;
            continue;
        };
        let listener = run_between_io_polls(|| bind_socket(socket_directory.as_ref())).await;
        let listener = register_socket(listener.with_context(|| format!("cannot listen in {socket_directory}"))?)?;
        loop {
            let accept_result = tokio::select! {
                result = listener.async_io(Interest::READABLE, Socket::accept) => result,
                result = namespace_receiver.changed() => break result?,
            };
            if let Ok((connection, _)) = accept_result {
                // Boxed, because only a few of the sockets serve a connection at any time.
                let _ = Box::pin(serve_connection(connection, host_namespace)).await;
            }
            tokio::time::sleep(REQUEST_INTERVAL).await;
        }
        // A pending connection may contain a tenant's descriptors.
        let listener = listener.into_inner();
        let _ = run_interruptibly(REQUEST_TIMEOUT, move || drop(listener)).await;
    }
}

/// Runs one caller's `run_action` for each poll of the runtime's I/O driver. Binding all sockets in one batch would delay
/// the reply to kubelet's connection, which on a slow node times out and causes another batch.
async fn run_between_io_polls<T>(run_action: impl FnOnce() -> T) -> T {
    static LOCK: Mutex<()> = Mutex::const_new(());
    let _guard = LOCK.lock().await;
    yield_now().await;
    run_action()
}

fn register_socket(socket: Socket) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: a `Socket` owns its descriptor, and never replaces it.
    Ok(unsafe { AsyncFd::register(socket) }?)
}

fn bind_socket(socket_directory: &Path) -> Result<Socket> {
    fs::create_dir_all(socket_directory)?;
    // The socket inherits the label. The call fails on a node without SELinux.
    let _ = xattr::set(socket_directory, "security.selinux", SHARED_SELINUX_LABEL);
    let temporary_path = socket_directory.join(format!("{:016x}", fastrand::u64(..)));
    let listener = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    listener.bind(&SockAddr::unix(&temporary_path)?)?;
    // QEMU runs in the same container, as another user.
    fs::set_permissions(&temporary_path, Permissions::from_mode(0o600))?;
    listener.listen(LISTEN_BACKLOG)?;
    fs::rename(temporary_path, socket_directory.join(SOCKET_FILE_NAME))?;
    Ok(listener)
}

/// Starts a thread only once the request has arrived, so an idle connection uses no stack.
async fn serve_connection(connection: Socket, host_namespace: NetworkNamespace) -> Result<()> {
    connection.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let connection = register_socket(connection)?;
    let has_request = timeout(REQUEST_TIMEOUT, connection.readable()).await.is_ok();
    let connection = connection.into_inner();
    let handle_connection = move || {
        if has_request {
            reply_to_request(&connection, host_namespace);
        }
    };
    run_interruptibly(REQUEST_TIMEOUT, handle_connection).await
}

fn reply_to_request(mut connection: &Socket, host_namespace: NetworkNamespace) {
    let response = handle_request(connection, host_namespace);
    let reply: Reply =
        response.as_ref().map(drop).map_err(|error| truncate_middle(&format!("{error:#}"), MAX_ERROR_BYTES));
    let disk = if let Ok(Response::Disk(disk)) = &response { Some(disk.as_fd()) } else { None };
    let _ = send_with_descriptors(connection, serde_json::json!(reply).to_string().as_bytes(), disk.as_slice());
    if let Ok(Response::Offer(_offer)) = response {
        // Returns when the client closes the connection, or after the timeout.
        let _ = connection.read(&mut [0]);
    }
}

enum Response {
    Empty,
    Offer(DiskOffer),
    Disk(File),
}

/// Closes a network request's descriptors before the reply, because QEMU cannot open a tap device that the agent still
/// has open.
fn handle_request(connection: &Socket, host_namespace: NetworkNamespace) -> Result<Response> {
    let (packet, descriptors) =
        receive_with_descriptors(connection, MAX_PACKET_BYTES).context("cannot receive the request")?;
    match parse_request(&packet)? {
        Request::Network(request) => {
            execute_request(&request, &PodDescriptors::from_descriptors(descriptors, connection, host_namespace)?)?;
            Ok(Response::Empty)
        }
        Request::OfferDisk(token) => DiskOffer::new(token, descriptors).map(Response::Offer),
        Request::TakeDisk(token) => take_disk(token).map(Response::Disk),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_connection_is_served_before_a_batch_of_blocking_actions_has_finished() {
        let (client, server) = UnixStream::pair().unwrap();
        let (server, action_count) = (register_socket(server.into()).unwrap(), Cell::new(0));
        let run_action = || {
            action_count.update(|count| count + 1);
            (&client).write_all(b"x").unwrap();
        };
        let (_, count_when_readable) =
            tokio::join!(join_all((0..20).map(|_| run_between_io_polls(run_action))), async {
                drop(server.readable().await.unwrap());
                action_count.get()
            });
        assert!(count_when_readable <= 3, "{count_when_readable} actions ran before the socket was readable");
    }
}
