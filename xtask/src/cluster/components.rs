//! The components that run on each machine, and their configuration. Paths are relative to the machine's root.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::handle::Cluster;
use super::ip_family::{IpFamily, IpVersion};
use super::machine::Machine;
use super::network::API_PORT;
use super::paths::{AUDIT_LOG_PATH, CNI_DIRECTORY, CONFIG_DIRECTORY};
use super::pki::{self, CertificateAuthority, Identity};
use super::{dns, multus, storage, vm_nodes};
use crate::cache::write_file;

const SANDBOX_IMAGE: &str = "localhost/bellows/pause:dev";
/// Requests per second. With the defaults, benchmarks would measure Kubernetes' client-side throttling.
const API_CLIENT_QPS: u32 = 1000;

/// Returns the command lines that a machine's PID 1 supervises. They are split with shell syntax.
pub fn build_command_lines(cluster: &Cluster, machine: Machine) -> Result<Vec<String>> {
    let ip_family = cluster.read_ip_family()?;
    Ok(match machine {
        Machine::ControlPlane => build_control_plane_command_lines(cluster.has_vm_nodes(), ip_family),
        node if vm_nodes::has_disk_image(cluster, node) => vec![vm_nodes::build_qemu_command_line(node, ip_family)],
        _ if cluster.has_vm_nodes() => vec!["containerd".into()],
        node => build_node_command_lines(node, ip_family),
    })
}

pub fn build_node_command_lines(node: Machine, ip_family: IpFamily) -> Vec<String> {
    let addresses = ip_family.format_values(|version| node.get_address(version)).join(",");
    vec![
        "containerd".into(),
        format!(
            "kubelet --config={CONFIG_DIRECTORY}/kubelet.json
            --kubeconfig={CONFIG_DIRECTORY}/kubelet.conf --node-ip={addresses}"
        ),
        format!("kube-proxy --config={CONFIG_DIRECTORY}/kube-proxy.json"),
        multus::PLUGIN_NAME.into(),
    ]
}

fn build_control_plane_command_lines(has_vm_nodes: bool, ip_family: IpFamily) -> Vec<String> {
    let address = Machine::ControlPlane.get_address(ip_family.get_primary_version());
    let service_cidrs = ip_family.format_values(IpVersion::get_service_cidr).join(",");
    let grace_period_seconds = 15 * get_heartbeat_scale(has_vm_nodes);
    let client_flags = format!(
        "--leader-elect=false --secure-port=0 --kube-api-qps={API_CLIENT_QPS} --kube-api-burst={API_CLIENT_QPS}"
    );
    let mut command_lines = vec![
        "etcd --data-dir=/var/lib/etcd --unsafe-no-fsync --log-level=warn".into(),
        // With aggregator routing, webhooks are called at their pod IPs, so they do not depend on one node's
        // kube-proxy.
        format!(
            "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={address} --secure-port={API_PORT}
            --tls-cert-file={CONFIG_DIRECTORY}/kube-apiserver.crt
            --tls-private-key-file={CONFIG_DIRECTORY}/kube-apiserver.key
            --client-ca-file={CONFIG_DIRECTORY}/ca.crt --authorization-mode=Node,RBAC --allow-privileged
            --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement
            --kubelet-client-certificate={CONFIG_DIRECTORY}/kube-apiserver.crt
            --kubelet-client-key={CONFIG_DIRECTORY}/kube-apiserver.key
            --kubelet-certificate-authority={CONFIG_DIRECTORY}/ca.crt --kubelet-preferred-address-types=InternalIP
            --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file={CONFIG_DIRECTORY}/service-accounts.pub
            --service-account-signing-key-file={CONFIG_DIRECTORY}/service-accounts.key
            --service-cluster-ip-range={service_cidrs} --enable-aggregator-routing
            --audit-policy-file={CONFIG_DIRECTORY}/audit.json --audit-log-path=/{AUDIT_LOG_PATH} --audit-log-maxsize=100000"
        ),
        format!(
            "kube-controller-manager --kubeconfig={CONFIG_DIRECTORY}/kube-controller-manager.conf {client_flags}
            --use-service-account-credentials --root-ca-file={CONFIG_DIRECTORY}/ca.crt
            --flex-volume-plugin-dir=/var/lib/flexvolume
            --service-account-private-key-file={CONFIG_DIRECTORY}/service-accounts.key
            --node-monitor-period=2s --node-monitor-grace-period={grace_period_seconds}s"
        ),
        format!("kube-scheduler --kubeconfig={CONFIG_DIRECTORY}/kube-scheduler.conf {client_flags}"),
        format!("{} -conf {CONFIG_DIRECTORY}/Corefile", dns::PROGRAM_NAME),
        storage::build_command_line(has_vm_nodes),
    ];
    command_lines.extend(has_vm_nodes.then(|| vm_nodes::nfs::SERVER_COMMAND_LINE.into()));
    command_lines
}

/// A busy VM node would miss the short heartbeat intervals that speed up node failure tests.
fn get_heartbeat_scale(has_vm_nodes: bool) -> u32 {
    if has_vm_nodes { 5 } else { 1 }
}

/// Writes the components' configuration and credentials into a machine's `root_directory`.
pub fn write_configuration(
    machine: Machine,
    root_directory: &Path,
    certificate_authority: &CertificateAuthority,
    has_vm_nodes: bool,
    ip_family: IpFamily,
) -> Result<()> {
    let config_directory = root_directory.join(&CONFIG_DIRECTORY[1..]);
    let addresses = ip_family.format_values(|version| machine.get_address(version));
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    let primary_version = ip_family.get_primary_version();
    let server_url =
        format!("https://{}", SocketAddr::new(Machine::ControlPlane.get_address(primary_version), API_PORT));
    let write_credentials = |component_name: &str, identity: Identity| {
        certificate_authority.issue_certificate(&config_directory, component_name, &identity)?;
        write_file(
            &config_directory.join(format!("{component_name}.conf")),
            pki::build_kubeconfig(&server_url, Path::new(CONFIG_DIRECTORY), component_name).to_string(),
        )
    };
    let write_system_credentials = |component_name: &str| {
        write_credentials(
            component_name,
            Identity { user: &format!("system:{component_name}"), group: None, hosts: &[] },
        )
    };
    let write_admin_credentials =
        |user: &str| write_credentials(user, Identity { user, group: Some("system:masters"), hosts: &[] });

    if machine == Machine::ControlPlane {
        let service_address = primary_version.get_service_address(1).to_string();
        let qualified_name = format!("kubernetes.default.svc.{}", dns::CLUSTER_DOMAIN);
        let service_hosts =
            [&service_address, "kubernetes", "kubernetes.default", "kubernetes.default.svc", &qualified_name];
        let hosts = &[&addresses[..], &["127.0.0.1"], &service_hosts].concat();
        write_credentials("kube-apiserver", Identity { user: "kube-apiserver", group: Some("system:masters"), hosts })?;
        write_system_credentials("kube-controller-manager")?;
        write_system_credentials("kube-scheduler")?;
        write_admin_credentials(dns::PROGRAM_NAME)?;
        write_file(&config_directory.join("Corefile"), dns::build_corefile(ip_family))?;
        write_admin_credentials(storage::PROGRAM_NAME)?;
        storage::install_provisioner(root_directory)?;
        pki::write_service_account_key(&config_directory)?;
        write_file(&config_directory.join("audit.json"), build_audit_policy().to_string())?;
        // Create the audit log so that the user owns it, instead of root.
        return write_file(&root_directory.join(AUDIT_LOG_PATH), "");
    }
    let user = &format!("system:node:{machine}");
    write_credentials("kubelet", Identity { user, group: Some("system:nodes"), hosts: &addresses })?;
    write_system_credentials("kube-proxy")?;
    write_admin_credentials(multus::PLUGIN_NAME)?;
    multus::install_plugin(root_directory)?;
    write_file(
        &config_directory.join("kubelet.json"),
        build_kubelet_config(get_heartbeat_scale(has_vm_nodes), ip_family).to_string(),
    )?;
    write_file(&config_directory.join("kube-proxy.json"), build_kube_proxy_config(ip_family).to_string())?;
    write_file(&root_directory.join("etc/cni/net.d/pods.conflist"), build_cni_config(machine, ip_family).to_string())?;
    write_file(&root_directory.join("etc/containerd/config.toml"), build_containerd_config())
}

fn build_audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts:bellows-system"]}],
    })
}

fn build_kubelet_config(heartbeat_scale: u32, ip_family: IpFamily) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": format!("{CONFIG_DIRECTORY}/ca.crt")}},
        "tlsCertFile": format!("{CONFIG_DIRECTORY}/kubelet.crt"),
        "tlsPrivateKeyFile": format!("{CONFIG_DIRECTORY}/kubelet.key"),
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "volumePluginDir": "/var/lib/flexvolume",
        "cgroupDriver": "cgroupfs",
        "resolvConf": "",
        "clusterDNS": ip_family.format_values(dns::get_service_address),
        "clusterDomain": dns::CLUSTER_DOMAIN,
        "maxPods": 250,
        "kubeAPIQPS": API_CLIENT_QPS,
        "kubeAPIBurst": API_CLIENT_QPS,
        "nodeLeaseDurationSeconds": 12 * heartbeat_scale,
        "nodeStatusUpdateFrequency": format!("{}s", 2 * heartbeat_scale),
        // Tolerate the host's cgroup version and swap, change no host settings, and disable image garbage collection.
        "failCgroupV1": false,
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "maxOpenFiles": 20000,
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    })
}

fn build_kube_proxy_config(ip_family: IpFamily) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": format!("{CONFIG_DIRECTORY}/kube-proxy.conf")},
        "mode": "nftables",
        "nftables": {"minSyncPeriod": "100ms"},
        "clusterCIDR": ip_family.format_values(IpVersion::get_pod_cidr).join(","),
        // Zero leaves the host's settings unchanged.
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    })
}

/// Pods are routed, not bridged, so Services work without the host loading br_netfilter.
fn build_cni_config(node: Machine, ip_family: IpFamily) -> Value {
    let versions = ip_family.list_versions().iter();
    let ipam_config = json!({
        "type": "host-local",
        "dataDir": "/run/cni",
        "ranges": Value::from_iter(versions.clone().map(|&version| json!([{"subnet": node.get_pod_cidr(version)}]))),
        "routes": Value::from_iter(versions.map(|version| json!({"dst": version.get_default_route()}))),
    });
    let mut plugins = vec![json!({"type": "ptp", "ipam": ipam_config})];
    if ip_family.has_ipv6() {
        // ptp waits up to 2 s for duplicate address detection. It is disabled for the pod's eth0 only, so that
        // interfaces that are created later behave as on any cluster.
        plugins.insert(0, build_dad_plugin_config("0"));
        plugins.push(build_dad_plugin_config("1"));
    }
    plugins.push(multus::build_plugin_config());
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins})
}

/// Sets `accept_dad` for a pod's new interfaces. tuning requires `prevResult`, which the runtime sets only after the
/// first plugin.
fn build_dad_plugin_config(accept_dad: &str) -> Value {
    json!({
        "type": "tuning",
        "sysctl": {"net.ipv6.conf.default.accept_dad": accept_dad},
        "prevResult": {"cniVersion": "1.0.0"},
    })
}

fn build_containerd_config() -> String {
    format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "{CNI_DIRECTORY}"
"#
    )
}
