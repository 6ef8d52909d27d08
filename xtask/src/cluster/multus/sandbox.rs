//! A pod's network namespace, and the record of its network attachments.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, slice};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::PLUGIN_NAME;
use super::delegate::{Container, Delegate};
use super::selection;
use crate::cache::{lock_file, write_file};
use crate::cluster::client::build_kubectl_command;
use crate::process::RunCommand;

const RECORD_DIRECTORY: &str = "/run/multus";
const STATUS_ANNOTATION: &str = "k8s.v1.cni.cncf.io/network-status";

#[derive(Clone, Copy, PartialEq)]
pub enum PodPhase {
    Starting,
    Running,
}

/// Holds the pod's lock file, so only one process at a time changes its networks.
pub struct Sandbox {
    record: Record,
    record_path: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Record {
    namespace: String,
    #[serde(rename = "name")]
    pod_name: String,
    container: Container,
    /// The network-status entry of the default network.
    default_status: Value,
    delegates: Vec<Delegate>,
    /// The other network-status entries, as last written to the pod.
    reported_statuses: Vec<Value>,
}

impl Sandbox {
    /// Creates the record of the sandbox that the CNI environment variables describe.
    pub fn create_record(cni_result: &Value) -> Result<Self> {
        let record_path = Path::new(RECORD_DIRECTORY).join(get_cni_argument("K8S_POD_UID")?);
        let mut default_status = build_status_entry("pods", &env::var("CNI_IFNAME")?, cni_result);
        default_status["default"] = json!(true);
        let record = Record {
            namespace: get_cni_argument("K8S_POD_NAMESPACE")?,
            pod_name: get_cni_argument("K8S_POD_NAME")?,
            container: Container { id: env::var("CNI_CONTAINERID")?, netns: env::var("CNI_NETNS")? },
            default_status,
            delegates: Vec::new(),
            reported_statuses: Vec::new(),
        };
        Ok(Self { record, _lock: lock_file(&record_path.with_extension("lock"))?, record_path })
    }

    pub fn load_record(pod_uid: &str) -> Result<Option<Self>> {
        let record_path = Path::new(RECORD_DIRECTORY).join(pod_uid);
        if !record_path.with_extension("lock").exists() {
            return Ok(None);
        }
        let _lock = lock_file(&record_path.with_extension("lock"))?;
        let Ok(record) = fs::read(&record_path) else { return Ok(None) };
        Ok(Some(Self { record: serde_json::from_slice(&record)?, record_path, _lock }))
    }

    /// Detaches all networks and deletes the record, unless the call is for an earlier sandbox of the pod.
    pub fn remove_record() -> Result<()> {
        let container_id = env::var("CNI_CONTAINERID")?;
        if let Some(Self { record, record_path, _lock }) = Self::load_record(&get_cni_argument("K8S_POD_UID")?)?
            && record.container.id == container_id
        {
            record.delegates.iter().try_for_each(|delegate| delegate.delete_interface(&record.container))?;
            fs::remove_file(&record_path)?;
            fs::remove_file(record_path.with_extension("lock"))?;
        }
        Ok(())
    }

    /// Attaches and detaches networks to match `annotations`, and updates network-status even if some of them fail.
    pub fn reconcile_networks(&mut self, annotations: &Value, phase: PodPhase) -> Result<()> {
        let update_result = self.record.update_attachments(annotations, phase).and(self.record.write_network_status());
        write_file(&self.record_path, serde_json::to_vec(&self.record)?)?;
        update_result
    }
}

impl Record {
    fn update_attachments(&mut self, annotations: &Value, phase: PodPhase) -> Result<()> {
        let mut missing_selections = selection::parse_selections(annotations, &self.namespace)?;
        let is_stale =
            |delegate: &Delegate| delegate.supports_hotplug && !missing_selections.contains(&delegate.selection);
        while let Some(index) = self.delegates.iter().position(is_stale) {
            self.delegates[index].delete_interface(&self.container)?;
            self.delegates.remove(index);
        }
        missing_selections.retain(|selection| {
            self.delegates.iter().all(|delegate| delegate.selection.interface != selection.interface)
        });
        let attach_network = |selection| {
            let mut delegate = Delegate::from_selection(selection)?;
            if delegate.supports_hotplug || phase == PodPhase::Starting {
                delegate.add_interface(&self.container)?;
                self.delegates.push(delegate);
            }
            Ok(())
        };
        let attach_results: Vec<_> = missing_selections.into_iter().map(attach_network).collect();
        attach_results.into_iter().collect()
    }

    fn write_network_status(&mut self) -> Result<()> {
        let build_entry = |Delegate { selection, result, .. }: &Delegate| {
            build_status_entry(&format!("{}/{}", selection.namespace, selection.name), &selection.interface, result)
        };
        let entries: Vec<_> = self.delegates.iter().map(build_entry).collect();
        if entries != self.reported_statuses {
            let network_status = json!([slice::from_ref(&self.default_status), &entries].concat());
            let annotate_arguments = ["annotate", "--overwrite", "--namespace", &self.namespace, "pod", &self.pod_name];
            build_kubectl_command(PLUGIN_NAME)
                .args(annotate_arguments)
                .arg(format!("{STATUS_ANNOTATION}={network_status}"))
                .capture_stdout()?;
            self.reported_statuses = entries;
        }
        Ok(())
    }
}

fn build_status_entry(network_name: &str, interface_name: &str, cni_result: &Value) -> Value {
    let iter_array_field = |field_name: &str| cni_result[field_name].as_array().into_iter().flatten();
    let interface_entry = iter_array_field("interfaces")
        .find(|candidate| candidate["name"] == interface_name && candidate["sandbox"].is_string());
    let ips: Vec<_> = iter_array_field("ips").filter_map(|ip| ip["address"].as_str()?.split('/').next()).collect();
    let mac_address = interface_entry.map(|entry| &entry["mac"]);
    json!({"name": network_name, "interface": interface_name, "mac": mac_address, "ips": ips})
}

fn get_cni_argument(argument_name: &str) -> Result<String> {
    let arguments = env::var("CNI_ARGS")?;
    let value = arguments.split(';').find_map(|pair| pair.strip_prefix(argument_name)?.strip_prefix('='));
    value.map(String::from).with_context(|| format!("CNI_ARGS has no {argument_name}"))
}
