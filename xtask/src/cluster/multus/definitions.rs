//! The NetworkAttachmentDefinition CRD, and the two default definitions of NeonVM's overlay network.

use serde_json::{Value, json};

use crate::cluster::network::OVERLAY_BRIDGE;

const NAMESPACE: &str = "neonvm-system";
const OVERLAY_NETWORK_NAME: &str = "neonvm-overlay-for-vms";

pub fn build_objects() -> Vec<Value> {
    let ip_ranges = json!([{"range": "10.100.0.0/16", "range_start": "10.100.128.0"}]);
    vec![
        build_crd(),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        build_definition("neonvm-ipam", json!({"ipam": {"network_name": "neonvm", "ipRanges": ip_ranges}})),
        build_definition(
            OVERLAY_NETWORK_NAME,
            json!({"cniVersion": "1.0.0", "type": "bridge", "bridge": OVERLAY_BRIDGE, "ipam": {}}),
        ),
    ]
}

fn build_crd() -> Value {
    let spec_schema = json!({"type": "object", "properties": {"config": {"type": "string"}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "network-attachment-definitions.k8s.cni.cncf.io"},
        "spec": {
            "group": "k8s.cni.cncf.io",
            "scope": "Namespaced",
            "names": {
                "kind": "NetworkAttachmentDefinition",
                "plural": "network-attachment-definitions",
                "singular": "network-attachment-definition",
                "shortNames": ["net-attach-def"],
            },
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

fn build_definition(network_name: &str, cni_config: Value) -> Value {
    json!({
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": network_name, "namespace": NAMESPACE},
        "spec": {"config": cni_config.to_string()},
    })
}
