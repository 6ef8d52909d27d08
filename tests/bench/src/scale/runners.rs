//! Simulated runners. They implement the control protocol over mutual TLS, each with its VM's certificate, but have no
//! QEMU: every guest is booted, and resizes instantly.

use std::collections::HashMap;
use std::net::TcpListener;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bellows_certs::{Credentials, Identity, tls};
use bellows_protocol::autoscaling::{AutoscalingState, Demand, SetAutoscaling};
use bellows_protocol::control::{
    GuestPhase, QueryAvailableMemory, QueryCpuQuota, QueryState, RenewCredentials, SetOnlineCpus, SetRootImageId, State,
};
use bellows_protocol::devices::{Phase, PluggedDevice, SetDevices, Volume};
use bellows_protocol::qmp::Event;
use bellows_protocol::qmp::wire::{self, ErrorReply, Request};
use bellows_shared::run_config::RunConfig;
use bellows_shared::size::MilliCpu;
use bellows_tests::network_namespace::run_in_control_plane;
use futures::{StreamExt, stream};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Backlog, listen};
use qapi::Command;
use serde_json::{Value, json};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::Acceptor;

/// All runners share the control plane's address and [`PORT`], and are selected by the TLS server name.
pub const RUNNER_IP_ADDRESS: &str = "172.30.0.10";
pub const PORT: u16 = 20183;

#[derive(Default)]
pub struct Runners {
    runners_by_name: Mutex<HashMap<String, Arc<Runner>>>,
    /// The number of connections on which the controller has sent a certificate renewal.
    pub session_count: watch::Sender<usize>,
}

pub struct Runner {
    tls_config: Arc<ServerConfig>,
    machine: watch::Sender<Machine>,
}

struct Machine {
    max_cpu_count: u32,
    plugged_cpu_count: u32,
    online_cpu_count: u32,
    cpu_quota: MilliCpu,
    plugged_memory_bytes: Value,
    volumes: Vec<PluggedDevice<Volume>>,
    autoscaling: AutoscalingState,
}

impl Runners {
    pub fn start_runner(&self, run_config: &RunConfig, volumes: Vec<Volume>, credentials: &Credentials) -> Arc<Runner> {
        let plug_volume = |(device, slot)| PluggedDevice {
            device,
            slot,
            phase: Phase::Ready,
            is_provided_by_pod: true,
            address: None,
            error: None,
        };
        let (cpus, memory) = (run_config.size.cpus, run_config.size.memory);
        let machine = Machine {
            max_cpu_count: cpus.max.to_vcpus(),
            plugged_cpu_count: cpus.used.to_vcpus(),
            online_cpu_count: cpus.used.to_vcpus(),
            cpu_quota: cpus.used,
            plugged_memory_bytes: json!(memory.used.0 - memory.min.0),
            volumes: volumes.into_iter().zip(0..).map(plug_volume).collect(),
            autoscaling: AutoscalingState {
                settings: SetAutoscaling {
                    max_memory_bytes: run_config.spec.autoscaling.map(|_| memory.max.0),
                    is_resize_suspended: false,
                },
                demand: None,
            },
        };
        let runner = Runner {
            tls_config: tls::build_runner_server_config(credentials, &run_config.uid).unwrap(),
            machine: watch::Sender::new(machine),
        };
        let runner = Arc::new(runner);
        self.runners_by_name
            .lock()
            .unwrap()
            .insert(Identity::for_runner(&run_config.uid).to_dns_name(), runner.clone());
        runner
    }

    pub fn list_autoscaled_runners(&self) -> Vec<Arc<Runner>> {
        let is_autoscaled =
            |runner: &&Arc<Runner>| runner.machine.borrow().autoscaling.settings.max_memory_bytes.is_some();
        self.runners_by_name.lock().unwrap().values().filter(is_autoscaled).cloned().collect()
    }

    pub async fn accept_connections(self: Arc<Self>) {
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
        let listener = run_in_control_plane(|| TcpListener::bind((RUNNER_IP_ADDRESS, PORT))).unwrap();
        // Real runners each have an accept queue. This shared one must not overflow when a new leader connects to all
        // of them.
        listen(&listener, Backlog::MAXCONN).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (listener, mut connections) = (tokio::net::TcpListener::from_std(listener).unwrap(), JoinSet::new());
        loop {
            connections.spawn(self.clone().serve_connection(listener.accept().await.unwrap().0));
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let server_name = handshake.client_hello().server_name().unwrap_or_default().to_owned();
        let runner = self.runners_by_name.lock().unwrap().get(&server_name).cloned();
        let runner = runner.with_context(|| format!("no simulated runner has the TLS server name {server_name:?}"))?;
        let (reader, mut writer) = tokio::io::split(handshake.into_stream(runner.tls_config.clone()).await?);
        let mut request_lines = pin!(stream::unfold(BufReader::new(reader), async |mut reader| {
            Some((wire::read_line(&mut reader).await.ok()??, reader))
        }));

        let (mut machine_receiver, mut last_sent_state, mut pending_reply) = (runner.machine.subscribe(), None, None);
        loop {
            let state = machine_receiver.borrow_and_update().get_state();
            if last_sent_state.as_ref() != Some(&state) {
                wire::write_line(&mut writer, &Event::new(&*last_sent_state.insert(state))).await?;
            }
            if let Some(reply) = pending_reply.take() {
                wire::write_line(&mut writer, &reply).await?;
            }
            let line = tokio::select! {
                _ = machine_receiver.changed() => continue,
                line = request_lines.next() => line.context("the controller closed the connection")?,
            };
            let request: Request = serde_json::from_slice(&line)?;
            runner
                .machine
                .send_modify(|machine| pending_reply = Some(request.build_reply(machine.handle_request(&request))));
            if request.execute == RenewCredentials::NAME {
                self.session_count.send_modify(|count| *count += 1);
            }
        }
    }
}

impl Runner {
    pub fn set_cpu_quota(&self, quota: MilliCpu) {
        self.machine.send_modify(|machine| machine.cpu_quota = quota);
    }

    /// Reports a demand for all CPUs, and waits until they are online.
    pub async fn saturate_cpus(&self) {
        self.machine.send_modify(|machine| {
            machine.autoscaling.demand = Some(Demand { cpu_millis: machine.max_cpu_count * 1000, memory: None });
        });
        self.machine.subscribe().wait_for(|machine| machine.online_cpu_count == machine.max_cpu_count).await.unwrap();
    }
}

impl Machine {
    fn get_state(&self) -> State {
        let volumes = self.volumes.clone();
        State {
            guest: GuestPhase::Ready,
            online_cpus: Some(self.online_cpu_count),
            boot_count: 1,
            volumes,
            autoscaling: Some(self.autoscaling),
            ..State::default()
        }
    }

    fn handle_request(&mut self, request: &Request) -> Result<Value, ErrorReply> {
        match &*request.execute {
            QueryState::NAME => return Ok(json!(self.get_state())),
            QueryCpuQuota::NAME => return Ok(json!(self.cpu_quota.0)),
            QueryAvailableMemory::NAME => return Ok(json!(u64::MAX)),
            SetOnlineCpus::NAME => {
                self.online_cpu_count = request.parse_arguments::<SetOnlineCpus>()?.count.min(self.plugged_cpu_count);
                return Ok(json!(self.online_cpu_count));
            }
            "query-status" => return Ok(json!({ "status": "running", "running": true })),
            "query-hotpluggable-cpus" => {
                return Ok((0..self.max_cpu_count).map(|core_id| self.describe_cpu_slot(core_id)).collect());
            }
            "qom-get" => return Ok(self.plugged_memory_bytes.clone()),
            "qom-set" => self.plugged_memory_bytes = request.arguments["value"].clone(),
            "device_add" => self.plugged_cpu_count += 1,
            "device_del" => self.plugged_cpu_count -= 1,
            RenewCredentials::NAME | SetDevices::NAME | SetRootImageId::NAME => {}
            command => panic!("a simulated runner does not support the command {command}"),
        }
        Ok(json!({}))
    }

    fn describe_cpu_slot(&self, core_id: u32) -> Value {
        json!({
            "type": "host-x86_64-cpu",
            "vcpus-count": 1,
            "props": { "socket-id": 0, "core-id": core_id, "thread-id": 0 },
            "qom-path": (core_id < self.plugged_cpu_count).then(|| format!("/machine/unattached/device[{core_id}]")),
        })
    }
}
