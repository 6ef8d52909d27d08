//! Converts networks. KubeVirt has separate lists of networks and interfaces.

use serde_json::{Value, json};

use super::source_object::SourceObject;
use crate::json::replace_empty_with_null;

pub fn convert_networks(source: &mut SourceObject, spec_path: &str, converted_spec: &mut Value) {
    let (networks_path, interfaces_path) =
        (format!("{spec_path}.networks"), format!("{spec_path}.domain.devices.interfaces"));
    let (mut networks, mut has_pod_network) = (Vec::new(), false);
    // The guest names its interfaces in this order.
    for (index, path_prefix) in source.list_item_paths(&interfaces_path).into_iter().enumerate() {
        let interface_name = source.peek_field(&path_prefix)["name"].clone();
        let Some(network_path) = source.find_item_path(&networks_path, &interface_name) else { continue };
        let is_pod_network = source.has_field(&format!("{network_path}.pod"));
        if !is_pod_network
            && ["sriov", "binding", "macvtap"]
                .iter()
                .any(|binding| source.has_field(&format!("{path_prefix}.{binding}")))
        {
            source.drop_field(
                &path_prefix,
                "only a bridge to a Multus network has an equivalent; dropped with its network",
            );
            source.take_field(&network_path);
            continue;
        }
        let mut interface = source.take_fields(&path_prefix, &["name", "model", "macAddress"]);
        source.take_field(&format!("{network_path}.name"));
        // A running instance's status has the MAC address that the guest uses.
        if let Some(status_path) =
            source.find_item_path("status.interfaces", &interface_name).filter(|_| interface["macAddress"].is_null())
        {
            interface["macAddress"] = source.peek_field(&status_path)["mac"].clone();
        }
        if is_pod_network {
            has_pod_network = true;
            source.take_field_if_equal(&format!("{network_path}.pod"), json!({}));
            convert_pod_network(source, &path_prefix, interface, &mut converted_spec["guest"]);
            if index > 0 {
                source.add_note(&path_prefix, "becomes the guest's first interface");
            }
        } else {
            source.take_field_if_equal(&format!("{path_prefix}.bridge"), json!({}));
            source.take_field_if_equal(&format!("{path_prefix}.state"), "up");
            interface["state"] =
                json!(source.take_field_if_equal(&format!("{path_prefix}.state"), "absent").then_some("absent"));
            interface["multus"] = source.take_fields(&format!("{network_path}.multus"), &["networkName"]);
            networks.push(interface);
        }
    }
    match (has_pod_network, networks.is_empty()) {
        (true, _) => {}
        // KubeVirt adds an interface on the pod network, with every port.
        (false, true) => converted_spec["guest"]["ports"] = build_all_ports(),
        (false, false) => {
            source.add_note(&networks_path, "the guest also gets an interface on the pod network, before the others")
        }
    }
    converted_spec["networks"] = replace_empty_with_null(networks.into());
}

fn convert_pod_network(source: &mut SourceObject, path_prefix: &str, mut interface: Value, guest: &mut Value) {
    guest["interfaceModel"] = interface["model"].take();
    guest["interfaceMacAddress"] = interface["macAddress"].take();
    source.take_field_if_equal(&format!("{path_prefix}.masquerade"), json!({}));
    if source.has_field(&format!("{path_prefix}.bridge")) {
        source.drop_field(
            &format!("{path_prefix}.bridge"),
            "the guest is behind NAT, and does not have the pod's address itself",
        );
    }
    let port_paths = source.list_item_paths(&format!("{path_prefix}.ports"));
    let ports = port_paths.iter().map(|port_path| source.take_fields(port_path, &["name", "port", "protocol"]));
    guest["ports"] = if port_paths.is_empty() { build_all_ports() } else { ports.collect() };
}

fn build_all_ports() -> Value {
    json!(["TCP", "UDP"].map(|protocol| json!({ "port": 1, "endPort": u16::MAX, "protocol": protocol })))
}
