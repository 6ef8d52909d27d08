//! Cluster DNS. CoreDNS is a process of the control plane machine, so it depends on no node and is not a pod.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::ip_family::{IpFamily, IpVersion};
use super::machine::Machine;
use super::paths::CONFIG_DIRECTORY;

/// The name of the program and of its Kubernetes user.
pub const PROGRAM_NAME: &str = "coredns";
pub const CLUSTER_DOMAIN: &str = "cluster.local";
const SERVICE_NAME: &str = "kube-dns";

pub fn get_service_address(version: IpVersion) -> IpAddr {
    version.get_service_address(10)
}

/// CoreDNS binds only the machine's own addresses, because tests serve port 53 on others. There is no upstream server,
/// so a name outside the cluster's zones is NXDOMAIN.
pub fn build_corefile(ip_family: IpFamily) -> String {
    let addresses = ip_family.format_values(|version| Machine::ControlPlane.get_address(version)).join(" ");
    format!(
        "{CLUSTER_DOMAIN} in-addr.arpa ip6.arpa {{
    bind {addresses}
    errors
    kubernetes {{
        kubeconfig {CONFIG_DIRECTORY}/{PROGRAM_NAME}.conf bellows
        pods insecure
    }}
}}
. {{
    bind {addresses}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"
    )
}

/// Builds a Service without a selector, and its EndpointSlice for each IP version.
pub fn build_objects(ip_family: IpFamily) -> Vec<Value> {
    let ports =
        json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}]);
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": SERVICE_NAME, "namespace": "kube-system", "labels": {"k8s-app": SERVICE_NAME}},
        "spec": {
            "clusterIP": get_service_address(ip_family.get_primary_version()),
            "clusterIPs": ip_family.format_values(get_service_address),
            "ipFamilyPolicy": "PreferDualStack",
            "ports": ports,
        },
    });
    let endpoint_slices = ip_family.list_versions().iter().map(|&version| {
        let address_type = if version == IpVersion::V4 { "IPv4" } else { "IPv6" };
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": format!("{SERVICE_NAME}-{}", address_type.to_lowercase()),
                "namespace": "kube-system",
                "labels": {"kubernetes.io/service-name": SERVICE_NAME},
            },
            "addressType": address_type,
            "endpoints": [{"addresses": [Machine::ControlPlane.get_address(version)], "conditions": {"ready": true}}],
            "ports": ports,
        })
    });
    endpoint_slices.chain([service]).collect()
}
