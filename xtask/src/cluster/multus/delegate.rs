//! Calls the CNI plugins of a NetworkAttachmentDefinition.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::PLUGIN_NAME;
use super::selection::Selection;
use crate::cluster::client::build_kubectl_command;
use crate::cluster::paths::DEBIAN_CNI_DIRECTORY;
use crate::process::RunCommand;

/// Set to `"false"` on a definition to simulate a cluster that attaches networks only when a pod starts.
const HOTPLUG_ANNOTATION: &str = "multus-mock/hotplug";

/// The pod sandbox: `CNI_CONTAINERID` and `CNI_NETNS`.
#[derive(Serialize, Deserialize)]
pub struct Container {
    pub id: String,
    pub netns: String,
}

#[derive(Serialize, Deserialize)]
pub struct Delegate {
    pub selection: Selection,
    pub supports_hotplug: bool,
    plugins: Vec<Value>,
    /// The CNI result of the last plugin.
    pub result: Value,
}

impl Delegate {
    pub fn from_selection(selection: Selection) -> Result<Self> {
        let Selection { namespace, name, .. } = &selection;
        let api_path = format!("/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions/{name}");
        let definition: Value = serde_json::from_slice(
            &build_kubectl_command(PLUGIN_NAME).args(["get", "--raw", &api_path]).capture_stdout()?,
        )?;
        let config = serde_json::from_str(definition["spec"]["config"].as_str().unwrap_or_default());
        let config: Value = config.with_context(|| format!("cannot parse spec.config of {namespace}/{name}"))?;
        let mut plugins = config["plugins"].as_array().cloned().unwrap_or(vec![config.clone()]);
        ensure!(plugins.iter().all(Value::is_object), "spec.config of {namespace}/{name} has a non-object plugin");
        for plugin in &mut plugins {
            plugin["name"] = config.get("name").cloned().unwrap_or(json!(name));
            plugin["cniVersion"] = config["cniVersion"].clone();
        }
        let supports_hotplug = definition["metadata"]["annotations"][HOTPLUG_ANNOTATION] != "false";
        Ok(Self { selection, supports_hotplug, plugins, result: Value::Null })
    }

    /// Calls ADD on each plugin, and rolls back with DEL if one fails.
    pub fn add_interface(&mut self, container: &Container) -> Result<()> {
        for plugin in &self.plugins {
            let plugin_output =
                self.call_plugin("ADD", plugin, container).inspect_err(|_| drop(self.delete_interface(container)))?;
            self.result = serde_json::from_slice(&plugin_output)?;
        }
        Ok(())
    }

    pub fn delete_interface(&self, container: &Container) -> Result<()> {
        self.plugins.iter().rev().try_for_each(|plugin| self.call_plugin("DEL", plugin, container).map(drop))
    }

    fn call_plugin(&self, cni_command: &str, plugin: &Value, container: &Container) -> Result<Vec<u8>> {
        let plugin_type = plugin["type"].as_str().with_context(|| format!("the CNI plugin {plugin} has no type"))?;
        ensure!(!plugin_type.contains('/'), "the CNI plugin type {plugin_type:?} contains a slash");
        let mut request = plugin.clone();
        request["prevResult"] = self.result.clone();
        let mac_argument = self.selection.mac.as_ref().map(|mac| format!(";MAC={mac}")).unwrap_or_default();
        let mut child = Command::new(Path::new(DEBIAN_CNI_DIRECTORY).join(plugin_type))
            .envs([
                ("CNI_COMMAND", cni_command),
                ("CNI_PATH", DEBIAN_CNI_DIRECTORY),
                ("CNI_IFNAME", &self.selection.interface),
            ])
            .envs([("CNI_CONTAINERID", &container.id), ("CNI_NETNS", &container.netns)])
            .env("CNI_ARGS", format!("IgnoreUnknown=true{mac_argument}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start the plugin {plugin_type}"))?;
        child
            .stdin
            .take()
            .with_context(|| format!("the plugin {plugin_type} has no stdin pipe"))?
            .write_all(request.to_string().as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "CNI {cni_command} failed in the plugin {plugin_type}: {}",
            String::from_utf8_lossy(&output.stdout).trim()
        );
        Ok(output.stdout)
    }
}
