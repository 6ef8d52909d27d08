//! The node agent's memory while many pods are connected to it.

use std::time::Duration;

use bellows_protocol::node_agent::{Request, SOCKET_FILE_NAME};
use bellows_tests::cluster::{SYSTEM_NAMESPACE, create_client};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::process::Process;
use crate::report::Row;

const CONNECTION_COUNT: usize = 100;
const ACCEPT_DELAY: Duration = Duration::from_millis(500);

/// Connects to [`CONNECTION_COUNT`] per-pod sockets, and then sends a request on each before reading any reply.
pub async fn measure_agent_memory() -> Vec<Row> {
    let pods = Api::<Pod>::namespaced(create_client().await, SYSTEM_NAMESPACE);
    let agent_pods = pods.list(&ListParams::default().labels("app.kubernetes.io/component=node")).await.unwrap();
    let agent = Process::from_pod(&agent_pods.items[0]);
    let idle_mib = agent.read_resident_mib();
    let base_directory = agent.get_proc_directory().join("root/var/lib/kubelet/device-plugins/bellows-agent");
    let connect_to_share = |share_index: usize| {
        let connection = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        let socket_path = base_directory.join(share_index.to_string()).join(SOCKET_FILE_NAME);
        connection.connect(&SockAddr::unix(socket_path).unwrap()).unwrap();
        connection
    };
    let connections: Vec<_> = (0..CONNECTION_COUNT).map(connect_to_share).collect();
    tokio::time::sleep(ACCEPT_DELAY).await;
    let connected_mib = agent.read_resident_mib();

    let request = serde_json::to_vec(&Request::TakeDisk([0; 16])).unwrap();
    connections.iter().for_each(|connection| assert_eq!(connection.send(&request).unwrap(), request.len()));
    for mut connection in &connections {
        assert!(std::io::read_to_string(&mut connection).unwrap().contains("no disk is offered"));
    }
    let peak_mib = connected_mib.max(agent.read_resident_mib());
    vec![
        Row::new("Node agent's resident memory, idle", idle_mib, "MiB"),
        Row::new(format!("Node agent's resident memory, {CONNECTION_COUNT} connections"), peak_mib, "MiB")
            .with_target("under 15"),
    ]
}
