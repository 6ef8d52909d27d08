//! VMs that can hibernate, and a client for them.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use bellows_protocol::guest_link::GUEST_ADDRESS;
use bellows_shared::vm::{PrintableStatus, VirtualMachineStatus, condition};
use serde_json::{Value, json};
use socket2::{SockRef, TcpKeepalive};

use crate::bare_qemu::BareQemu;
use crate::cluster::run_kubectl;
use crate::network_namespace::{run_in_control_plane, run_in_namespace};
use crate::{Output, Sandbox, Vm, get_timeout, wait_until};

/// The saved state, in the runner's container.
pub const STATE_PATH: &str = "/vm/images/hibernation.state";
pub const ECHO_PORT: u16 = 7;
/// A UDP port in `spec.guest.ports` on which nothing listens.
pub const UDP_PORT: u16 = 9;

pub fn build_echo_server_command() -> String {
    format!("nc -ll -p {ECHO_PORT} -e cat")
}

/// Builds the spec of a VM with an echo server and a web server, with `overrides` merged into it.
pub fn build_spec(overrides: Value) -> Value {
    let mut spec = json!({
        "hibernation": {},
        "guest": {
            "command": ["sh", "-c", format!("httpd -p 80 -h /etc; exec {}", build_echo_server_command())],
            "ports": [{ "port": ECHO_PORT }, { "name": "http", "port": 80 }, { "port": UDP_PORT, "protocol": "UDP" }],
        },
    });
    json_patch::merge(&mut spec, &overrides);
    spec
}

/// Runs `kubectl vm hibernate`.
pub async fn try_hibernate(sandbox: &Sandbox, vm: &Vm) -> Output {
    run_kubectl(&["vm", "-n", &sandbox.name, "hibernate", &vm.name]).await
}

pub async fn hibernate_vm(sandbox: &Sandbox, vm: &Vm) {
    try_hibernate(sandbox, vm).await.unwrap_stdout();
    wait_for_hibernation(vm).await;
}

pub async fn wait_for_hibernation(vm: &Vm) -> VirtualMachineStatus {
    vm.wait_for_status("hibernated", |status| status.printable_status == Some(PrintableStatus::Hibernated)).await
}

/// Waits until the guest is awake, and returns the reason of the condition `Hibernated`.
pub async fn wait_for_wake(vm: &Vm) -> String {
    let status = vm.wait_for_status("awake", |status| !status.is_condition_true(condition::HIBERNATED)).await;
    let condition = status.find_condition(condition::HIBERNATED);
    condition.unwrap_or_else(|| panic!("the run has ended: {:?}", status.last_exit)).reason.clone()
}

pub async fn get_pod_address(vm: &Vm) -> IpAddr {
    vm.get_status().await.pod_ip.unwrap().parse().unwrap()
}

/// A blocking connection from the control plane's network namespace to the guest's echo server.
pub struct EchoClient(pub TcpStream);

impl EchoClient {
    pub fn try_connect(address: IpAddr) -> std::io::Result<Self> {
        let server_address = SocketAddr::new(address, ECHO_PORT);
        let stream = run_in_control_plane(move || TcpStream::connect_timeout(&server_address, get_timeout()))?;
        stream.set_read_timeout(Some(get_timeout()))?;
        Ok(Self(stream))
    }

    /// Connects from the network namespace of a bare QEMU.
    pub fn connect_to_bare_guest(qemu: &BareQemu) -> Self {
        let stream =
            run_in_namespace(&qemu.network_namespace, || TcpStream::connect((GUEST_ADDRESS, ECHO_PORT))).unwrap();
        stream.set_read_timeout(Some(get_timeout())).unwrap();
        Self(stream)
    }

    /// Retries until the server has started.
    pub async fn connect_after_boot(address: IpAddr) -> Self {
        wait_until("the echo server", async || Self::try_connect(address).ok()).await
    }

    /// Sends a keep-alive after each idle second.
    pub fn enable_keep_alive(&self) {
        let interval = Duration::from_secs(1);
        let options = TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(100);
        SockRef::from(&self.0).set_tcp_keepalive(&options).unwrap();
    }

    #[track_caller]
    pub fn assert_echo(&mut self) {
        let (request, mut reply) = (fastrand::u64(..).to_le_bytes(), [0; 8]);
        self.0.write_all(&request).and_then(|()| self.0.read_exact(&mut reply)).unwrap();
        assert_eq!(reply, request);
    }
}
