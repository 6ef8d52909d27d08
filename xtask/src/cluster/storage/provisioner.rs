//! The provisioner's event loop and its API requests.

use std::collections::HashMap;
use std::io::{BufReader, Seek, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::backend::{Backend, delete_volume};
use super::plan::{Action, build_capacity, build_persistent_volume, plan_action};
use super::{PROGRAM_NAME, PROVISIONER_NAME};
use crate::cluster::client::build_kubectl_command;
use crate::cluster::handle::START_TIMEOUT;
use crate::cluster::network::API_PORT;
use crate::process::{RunCommand, retry_until_ok};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Returns when a watch terminates. The machine's init restarts the provisioner, and the new watches list every object.
pub fn run_provisioner(backend: Backend) -> Result<()> {
    retry_until_ok("the API server to listen", START_TIMEOUT, || {
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT))?)
    })?;
    let (sender, receiver) = mpsc::channel();
    let watch_processes =
        [spawn_watch("persistentvolumeclaims", sender.clone())?, spawn_watch("persistentvolumes", sender)?];
    handle_events(&receiver, backend);
    for mut watch_process in watch_processes {
        watch_process.kill()?;
        watch_process.wait()?;
    }
    Ok(())
}

/// Sends each watch event of `resource`, and then `None`.
fn spawn_watch(resource: &str, sender: Sender<Option<Value>>) -> Result<Child> {
    let mut kubectl = build_kubectl_command(PROGRAM_NAME);
    let mut watch_process =
        kubectl.args(["get", "--raw", &format!("/api/v1/{resource}?watch=true")]).stdout(Stdio::piped()).spawn()?;
    let reader = BufReader::new(watch_process.stdout.take().context("kubectl has no stdout pipe")?);
    thread::spawn(move || {
        let events = serde_json::Deserializer::from_reader(reader).into_iter().map_while(Result::ok);
        events.map(Some).chain([None]).try_for_each(|event| sender.send(event))
    });
    Ok(watch_process)
}

/// An event whose action failed is retried until it succeeds or its object has a newer event.
fn handle_events(receiver: &Receiver<Option<Value>>, backend: Backend) {
    let mut pending_events: HashMap<String, (Instant, Value)> = HashMap::new();
    loop {
        let next_due_time = pending_events.values().map(|(due_time, _)| *due_time).min();
        let timeout =
            next_due_time.map_or(Duration::MAX, |due_time| due_time.saturating_duration_since(Instant::now()));
        match receiver.recv_timeout(timeout) {
            Ok(Some(event)) => {
                pending_events.insert(event["object"]["metadata"]["uid"].to_string(), (Instant::now(), event));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
        }
        pending_events.retain(|_, (due_time, event)| {
            if *due_time > Instant::now() {
                return true;
            }
            let Some(action) = plan_action(event, backend) else { return false };
            let Err(error) = apply_action(&action, &event["object"], backend) else { return false };
            eprintln!("cannot apply {action:?}: {error:#}");
            *due_time = Instant::now() + RETRY_INTERVAL;
            true
        });
    }
}

fn apply_action(action: &Action, object: &Value, backend: Backend) -> Result<()> {
    let run_kubectl =
        |arguments: &[&str]| build_kubectl_command(PROGRAM_NAME).args(arguments).capture_stdout().map(drop);
    let get_metadata_field = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    match action {
        Action::Provision(volume) => {
            backend.create_volume(volume)?;
            create_object("/api/v1/persistentvolumes", &build_persistent_volume(volume, object))
        }
        Action::Expand(volume) => {
            backend.expand_volume(volume)?;
            let build_patch_flag =
                |field: &str| format!("--patch={}", json!({field: {"capacity": build_capacity(volume)}}));
            run_kubectl(&["patch", "pv", &volume.name, &build_patch_flag("spec")])?;
            let (namespace, name) = (get_metadata_field("namespace"), get_metadata_field("name"));
            run_kubectl(&["patch", "pvc", "-n", namespace, name, "--subresource=status", &build_patch_flag("status")])
        }
        Action::Delete { volume_name } => {
            delete_volume(volume_name)?;
            if !object["metadata"]["deletionTimestamp"].is_null() {
                return Ok(());
            }
            run_kubectl(&["delete", "pv", volume_name, "--ignore-not-found", "--wait=false"])
        }
        Action::Reject { message } => {
            let [namespace, name, uid] = ["namespace", "name", "uid"].map(get_metadata_field);
            let event = json!({
                "metadata": {"name": format!("rejected-{uid}")},
                "involvedObject": {"kind": object["kind"], "namespace": namespace, "name": name, "uid": uid},
                "type": "Warning",
                "reason": "ProvisioningFailed",
                "message": message,
                "source": {"component": PROVISIONER_NAME},
            });
            create_object(&format!("/api/v1/namespaces/{namespace}/events"), &event)
        }
    }
}

/// Succeeds if the object already exists.
fn create_object(api_path: &str, object: &Value) -> Result<()> {
    let mut input_file = tempfile::tempfile()?;
    input_file.write_all(object.to_string().as_bytes())?;
    input_file.rewind()?;
    let mut kubectl = build_kubectl_command(PROGRAM_NAME);
    match kubectl.args(["create", "--raw", api_path, "--filename=-"]).stdin(input_file).capture_stdout() {
        Err(error) if !error.to_string().contains("(AlreadyExists)") => Err(error),
        _ => Ok(()),
    }
}
