//! Generates the shell script that transfers existing PVCs from KubeVirt.
//!
//! A PVC is owned by its DataVolume, and the DataVolume by its VM, so deleting the KubeVirt VM would delete the data.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

const HALT_PATCH: &str = r#"--type=merge --patch='{"spec":{"running":null,"runStrategy":"Halted"}}'"#;
const REMOVE_OWNERS_PATCH: &str = r#"--type=merge --patch='{"metadata":{"ownerReferences":null}}'"#;
const VM_RESOURCE: &str = "virtualmachines.kubevirt.io";
const INSTANCE_RESOURCE: &str = "virtualmachineinstances.kubevirt.io";

/// A namespace, if one is known, and a name.
type NamespacedName = (Option<String>, String);

pub struct PvcTransferScript {
    default_namespace: Option<String>,
    /// Each VM, and whether it is a standalone VirtualMachineInstance.
    vms: BTreeSet<(NamespacedName, bool)>,
    pvcs: BTreeSet<NamespacedName>,
}

impl PvcTransferScript {
    /// `default_namespace` applies to objects that specify none.
    pub fn new(default_namespace: Option<&str>) -> Self {
        Self { default_namespace: default_namespace.map(String::from), vms: BTreeSet::new(), pvcs: BTreeSet::new() }
    }

    fn resolve_name(&self, referrer: &Value, name: &Value) -> Option<NamespacedName> {
        let namespace = referrer["metadata"]["namespace"].as_str().map(String::from).or(self.default_namespace.clone());
        // kubectl would parse a leading hyphen as a flag, and no valid object name has one.
        Some((namespace, name.as_str().filter(|name| !name.starts_with('-'))?.into()))
    }

    pub fn add_vm(&mut self, vm: &Value, is_instance: bool) {
        self.vms.extend(self.resolve_name(vm, &vm["metadata"]["name"]).map(|name| (name, is_instance)));
    }

    /// Adds the PVC `pvc_name` in the namespace of `referrer`.
    pub fn add_pvc(&mut self, referrer: &Value, pvc_name: &Value) {
        self.pvcs.extend(self.resolve_name(referrer, pvc_name));
    }

    /// Returns the script, or `None` if there is no PVC to transfer.
    pub fn render_script(&self) -> Result<Option<String>> {
        if self.pvcs.is_empty() {
            return Ok(None);
        }
        let (mut stop_commands, mut orphan_delete_commands, mut owner_removal_commands) =
            (String::new(), String::new(), String::new());
        for (vm_name, is_instance) in &self.vms {
            if *is_instance {
                stop_commands += &format_kubectl_line("delete", INSTANCE_RESOURCE, vm_name, "--ignore-not-found")?;
            } else {
                stop_commands += &format_kubectl_line("patch", VM_RESOURCE, vm_name, HALT_PATCH)?;
                stop_commands +=
                    &format_kubectl_line("wait", INSTANCE_RESOURCE, vm_name, "--for=delete --timeout=10m")?;
                orphan_delete_commands += &format_kubectl_line("delete", VM_RESOURCE, vm_name, "--cascade=orphan")?;
            }
        }
        for pvc_name in &self.pvcs {
            orphan_delete_commands += &format_kubectl_line(
                "delete",
                "datavolumes.cdi.kubevirt.io",
                pvc_name,
                "--cascade=orphan --ignore-not-found",
            )?;
            owner_removal_commands +=
                &format_kubectl_line("patch", "persistentvolumeclaims", pvc_name, REMOVE_OWNERS_PATCH)?;
        }
        let sections = [
            ("Stop the KubeVirt guests. Two guests that write to one disk would corrupt it.", stop_commands),
            // `--cascade=orphan` protects only the dependents that the garbage collector has already observed.
            (
                "Remove the PVCs' owner references. Until then, deleting the KubeVirt VM deletes the data.",
                owner_removal_commands,
            ),
            ("Delete the KubeVirt objects, and orphan their dependents.", orphan_delete_commands),
        ];
        let sections = sections
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(comment, lines)| format!("# {comment}\n{lines}"));
        Ok(Some(format!(
            "\n# Before applying the manifests, transfer the PVCs from KubeVirt:\n{}",
            sections.collect::<String>()
        )))
    }
}

fn format_kubectl_line(verb: &str, resource: &str, (namespace, name): &NamespacedName, flags: &str) -> Result<String> {
    let namespace = namespace.iter().flat_map(|namespace| ["--namespace", namespace]);
    let arguments = ["kubectl", verb, resource, name].into_iter().chain(namespace);
    Ok(format!("{} {flags}\n", shlex::try_join(arguments)?))
}
