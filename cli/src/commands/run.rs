//! `run`: creates a VM from flags.

use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::image_config::parse_lookup_error;
use bellows_shared::size::{ByteSize, MilliCpu, Range};
use bellows_shared::vm::VirtualMachine;
use serde_json::{Map, Value, json};

use super::power;
use crate::change::{Change, Options};
use crate::cluster::Connection;
use crate::image_command::fetch_command;
use crate::manifests::validator::API_VERSION;
use crate::{selection, sizes, wait};

#[derive(clap::Args)]
pub struct Run {
    /// The new VM's name
    #[arg(value_name = "NAME", value_parser = selection::parse_vm_name)]
    vm_name: String,
    /// A disk image, a containerDisk or a plain container image
    #[arg(long, required_unless_present = "pvc_name")]
    image: Option<String>,
    /// Boots from this PVC instead of an image
    #[arg(long = "claim", value_name = "CLAIM", conflicts_with = "image")]
    pvc_name: Option<String>,
    /// N, MIN..MAX or MIN..USE..MAX, such as 0.5..4 [default: 1]
    #[arg(long, value_parser = |text: &str| sizes::parse_range(text, sizes::parse_cpus))]
    cpus: Option<Range<MilliCpu>>,
    /// SIZE, MIN..MAX or MIN..USE..MAX, such as 1Gi..8Gi [default: 1Gi]
    #[arg(long, value_parser = |text: &str| sizes::parse_range(text, sizes::parse_memory))]
    memory: Option<Range<ByteSize>>,
    /// Takes the size from this VirtualMachineClusterInstancetype
    #[arg(long, conflicts_with_all = ["cpus", "memory"])]
    instancetype: Option<String>,
    /// Scales the VM by its load, within the ranges of --cpus and --memory
    #[arg(long = "autoscale")]
    is_autoscaled: bool,
    /// Hibernates the VM after this long without activity, such as 5m; traffic to a --port wakes it
    #[arg(long, value_name = "DURATION", value_parser = wait::parse_duration)]
    idle_timeout: Option<Duration>,
    /// A guest TCP port to expose on the pod's IP address; can be repeated
    #[arg(long = "port", value_name = "PORT")]
    ports: Vec<u16>,
    /// An environment variable for the guest's command; can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_key_value)]
    env: Vec<(String, String)>,
    /// Labels, such as app=db,tier=test
    #[arg(short, long, value_delimiter = ',', value_parser = parse_key_value)]
    labels: Vec<(String, String)>,
    /// The run strategy [default: Always]
    #[arg(long, value_parser = ["Always", "RerunOnFailure", "Once", "Manual", "Halted"])]
    run_strategy: Option<String>,
    /// Uses the arguments after `--` as the command, instead of passing them to the image's entrypoint
    #[arg(long = "command", requires = "arguments")]
    overrides_entrypoint: bool,
    #[command(flatten)]
    options: Options,
    /// Arguments to the image's entrypoint
    #[arg(last = true, value_name = "ARGUMENT")]
    arguments: Vec<String>,
}

pub fn parse_key_value(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').with_context(|| format!("expected NAME=VALUE, but got {text:?}"))?;
    Ok((name.into(), value.into()))
}

pub fn to_json_map(pairs: &[(String, String)]) -> Option<Map<String, Value>> {
    (!pairs.is_empty()).then(|| pairs.iter().map(|(name, value)| (name.clone(), json!(value))).collect())
}

impl Run {
    pub async fn run_command(self, connection: Connection) -> Result<i32> {
        let manifest = self.build_manifest(connection.namespace.as_deref())?;
        if self.options.is_client_dry_run() {
            return self.options.print_result(manifest, "created").map(|()| 0);
        }
        let cluster = connection.connect().await?;
        let vm =
            serde_json::from_value(self.options.create_object::<VirtualMachine>(&cluster, manifest.clone()).await?)?;
        let stays_stopped = matches!(self.run_strategy.as_deref(), Some("Manual" | "Halted"));
        let wait_for_startup = async |change: &mut Change| {
            if !stays_stopped {
                let mut wait_result = power::wait_until_ready(change).await;
                if let (Err(error), Some(image)) = (&wait_result, &self.image)
                    && let Some(image_id) = parse_lookup_error(&error.to_string())
                {
                    let command = fetch_command(image, image_id, self.arguments.clone()).await;
                    let command =
                        command.with_context(|| format!("{error}; reading it from this machine also failed"))?;
                    wait_result = self.recreate_with_command(change, manifest.clone(), command).await;
                }
                wait_result.context("the VM was created, but did not become ready")?;
            }
            Ok("created".into())
        };
        self.options.apply_to_each_vm(&cluster, vec![vm], wait_for_startup).await
    }

    /// Replaces a VM whose runner could not read its image's entrypoint. That guest has never booted.
    async fn recreate_with_command(
        &self,
        change: &mut Change<'_>,
        mut manifest: Value,
        command: Vec<String>,
    ) -> Result<()> {
        change.print_note(format!(
            "the pod cannot read the image's entrypoint; setting spec.guest.command to {command:?}"
        ));
        json_patch::merge(&mut manifest["spec"]["guest"], &json!({ "command": command, "args": null }));
        change.delete_vm().await?;
        change.vm =
            serde_json::from_value(self.options.create_object::<VirtualMachine>(&change.cluster, manifest).await?)?;
        power::wait_until_ready(change).await
    }

    fn build_manifest(&self, namespace: Option<&str>) -> Result<Value> {
        let to_optional_list = |items: Vec<Value>| (!items.is_empty()).then_some(items);
        let pvc_reference = self.pvc_name.as_ref().map(|pvc_name| json!({ "claimName": pvc_name }));
        let env = self.env.iter().map(|(name, value)| json!({ "name": name, "value": value }));
        let mut guest = json!({
            "rootDisk": { "image": self.image, "persistentVolumeClaim": pvc_reference },
            "ports": to_optional_list(self.ports.iter().map(|port| json!({ "port": port })).collect()),
            "env": to_optional_list(env.collect()),
        });
        guest[if self.overrides_entrypoint { "command" } else { "args" }] =
            json!(to_optional_list(self.arguments.iter().map(|argument| json!(argument)).collect()));
        let memory_fields = self.memory.map(sizes::build_memory_fields).transpose().context("invalid --memory")?;
        for fields in self.cpus.map(sizes::build_cpu_fields).iter().chain(&memory_fields) {
            json_patch::merge(&mut guest, fields);
        }
        let fields = json!({
            "metadata": { "name": self.vm_name, "namespace": namespace, "labels": to_json_map(&self.labels) },
            "spec": {
                "guest": guest,
                "autoscaling": self.is_autoscaled.then(|| json!({})),
                "hibernation": self.idle_timeout.map(|timeout| json!({ "idleTimeoutSeconds": timeout.as_secs() })),
                "runStrategy": self.run_strategy,
                "instancetype": self.instancetype.as_ref().map(|name| json!({ "name": name })),
            },
        });
        // A merge patch omits null fields.
        let mut manifest = json!({ "apiVersion": API_VERSION, "kind": "VirtualMachine" });
        json_patch::merge(&mut manifest, &fields);
        Ok(manifest)
    }
}
