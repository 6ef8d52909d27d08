//! The checks that only read objects. Each returns a summary, or an error that says what to fix.

use anyhow::{Context, Result, bail, ensure};
use bellows_shared::config::VirtualMachineConfig;
use bellows_shared::names::{KVM_RESOURCE, NODE_AGENT_RESOURCE, TUN_RESOURCE, VHOST_NET_RESOURCE};
use bellows_shared::validation::pod_security::ENFORCE_LABEL;
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::ResourceExt;

const PLUGIN_VERSION: &str = env!("CARGO_PKG_VERSION");
const NO_STATUS_MESSAGE: &str = "vmconfig/default has no status; check the pods of the Deployment bellows-controller";

pub fn check_version(config: &VirtualMachineConfig) -> Result<String> {
    let controller_version =
        config.status.as_ref().and_then(|status| status.version.as_ref()).context(NO_STATUS_MESSAGE)?;
    ensure!(
        controller_version == PLUGIN_VERSION,
        "the controller is {controller_version} and this plugin is {PLUGIN_VERSION}; install the controller's version"
    );
    Ok(format!("the controller and this plugin are {PLUGIN_VERSION}"))
}

pub fn check_components(config: &VirtualMachineConfig) -> Result<String> {
    let conditions = &config.status.as_ref().context(NO_STATUS_MESSAGE)?.conditions;
    let mut problems = conditions.iter().filter(|condition| {
        matches!((&*condition.type_, &*condition.status), ("Available", "False") | ("Degraded", "True"))
    });
    match problems.next() {
        Some(condition) => bail!("{}: {}", condition.reason, condition.message),
        None => Ok("the controller, the webhook and the node agent are available".into()),
    }
}

pub fn check_nodes(nodes: &[Node], config: &VirtualMachineConfig) -> Result<String> {
    let count_nodes = |resource_names: &[&str]| {
        let allocatable_resources = nodes.iter().filter_map(|node| node.status.as_ref()?.allocatable.as_ref());
        allocatable_resources
            .filter(|resources| {
                resource_names.iter().all(|name| resources.get(*name).is_some_and(|amount| amount.0 != "0"))
            })
            .count()
    };
    let agent_node_count = count_nodes(&[NODE_AGENT_RESOURCE, TUN_RESOURCE]);
    ensure!(
        agent_node_count > 0,
        "no node advertises {NODE_AGENT_RESOURCE} and {TUN_RESOURCE}; check the pods of the DaemonSet bellows-node"
    );
    if config.get_effective_spec().use_emulation {
        return Ok(format!("{agent_node_count} of {} can run VMs, without KVM as useEmulation is set", nodes.len()));
    }
    let kvm_node_count = count_nodes(&[NODE_AGENT_RESOURCE, TUN_RESOURCE, KVM_RESOURCE, VHOST_NET_RESOURCE]);
    ensure!(
        kvm_node_count > 0,
        "no node advertises {KVM_RESOURCE} and {VHOST_NET_RESOURCE}; the container survey of a bellows-node pod logs \
         why. Use nodes with hardware or nested virtualization, or set the chart value config.useEmulation=true"
    );
    Ok(format!("{kvm_node_count} of {} can run VMs with KVM", nodes.len()))
}

pub fn check_namespace(namespace: &Namespace) -> Result<String> {
    let (namespace_name, level) = (namespace.name_any(), namespace.labels().get(ENFORCE_LABEL));
    ensure!(
        level.is_none_or(|level| level != "restricted"),
        "{namespace_name} enforces the Pod Security level restricted; \
         run `kubectl label namespace {namespace_name} --overwrite {ENFORCE_LABEL}=baseline`"
    );
    Ok(format!(
        "{namespace_name} has the Pod Security level {}",
        level.map_or("of the cluster's default", |level| level)
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn kvm_is_required_unless_guests_are_emulated() {
        let check_with_kvm_count = |kvm_count: &str, use_emulation: bool| {
            let allocatable = json!({ NODE_AGENT_RESOURCE: "1k", TUN_RESOURCE: "1k", VHOST_NET_RESOURCE: "1k", KVM_RESOURCE: kvm_count });
            let nodes = [from_value(json!({ "status": { "allocatable": allocatable } })).unwrap(), Node::default()];
            let config =
                VirtualMachineConfig::new("default", from_value(json!({ "useEmulation": use_emulation })).unwrap());
            check_nodes(&nodes, &config).map_err(|error| error.to_string())
        };
        assert_eq!(check_with_kvm_count("1k", false).unwrap(), "1 of 2 can run VMs with KVM");
        assert!(check_with_kvm_count("0", false).unwrap_err().contains("config.useEmulation=true"));
        assert!(check_with_kvm_count("0", true).unwrap().contains("without KVM"));
    }

    #[test]
    fn another_version_and_an_unavailable_installation_are_reported() {
        let condition = json!({
            "type": "Available", "status": "False", "reason": "WebhookUnreachable", "message": "check firewalls",
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        let mut config = VirtualMachineConfig::new("default", Default::default());
        config.status = from_value(json!({ "version": "0.0.1", "conditions": [condition] })).unwrap();
        assert!(check_version(&config).unwrap_err().to_string().starts_with("the controller is 0.0.1 "));
        assert_eq!(check_components(&config).unwrap_err().to_string(), "WebhookUnreachable: check firewalls");
    }
}
