//! Turns the eviction of a runner pod into a migration.
//!
//! The eviction is denied with status 429, as by a PodDisruptionBudget, so a drain retries until the pod is deleted.
//! The webhook receives every pod's eviction and fails open: the VM's PodDisruptionBudget still protects the guest.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bellows_shared::config::VirtualMachineConfigSpec;
use bellows_shared::migration::{MigrationStatus, VirtualMachineMigration, phase};
use bellows_shared::names::POD_SUFFIX_LEN;
use bellows_shared::vm::{EvictionStrategy, VirtualMachine, condition};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::policy::v1::Eviction;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::timeout;
use tracing::warn;

use crate::review::{AdmissionResult, Request};
use crate::state::WebhookState;

/// Applies separately to reading the VM and to creating its migration.
const API_TIMEOUT: Duration = Duration::from_secs(2);

/// The descheduler counts a denied eviction as in progress only if the message contains this text.
const EVACUATION_PREFIX: &str = "Eviction triggered evacuation: ";
const WAITING_TEXT: &str = "is waiting for migration";
const STOP_GUEST_HINT: &str = "set spec.evictionStrategy to None so that the eviction stops the guest, \
    which discards its writes to disks that are not backed by a PVC";

#[derive(Debug, PartialEq)]
enum Decision {
    Evict,
    Migrate,
    /// Holds the migration's name.
    WaitForMigration(String),
    /// Holds the denial message.
    Deny(String),
}

pub async fn validate_eviction(request: &Request<'_, Eviction>, state: &WebhookState) -> AdmissionResult {
    let pod_name = request.object.metadata.name.as_deref().unwrap_or_default();
    let client = &state.client;
    let lookup_result = find_vm_by_pod_name(client, &request.namespace, pod_name).await;
    let Ok(Some(vm)) =
        lookup_result.inspect_err(|error| warn!(%error, pod = pod_name, "cannot look up the VM of an evicted pod"))
    else {
        return AdmissionResult::allow_with_patch(Vec::new());
    };
    let message = match decide_eviction(&vm, pod_name, &state.get_config()) {
        Decision::Evict => return AdmissionResult::allow_with_patch(Vec::new()),
        Decision::Deny(message) => message,
        Decision::WaitForMigration(migration_name) => {
            let migrations = Api::<VirtualMachineMigration>::namespaced(client.clone(), &request.namespace);
            let migration = timeout(API_TIMEOUT, migrations.get(&migration_name)).await.ok().and_then(Result::ok);
            format_wait_message(&migration_name, &migration.and_then(|migration| migration.status).unwrap_or_default())
        }
        Decision::Migrate => {
            // `kubectl drain` requests a dry run in the Eviction's `deleteOptions`, which the API server does not copy
            // to the review's `dryRun`.
            let is_dry_run = request.dry_run
                || request
                    .object
                    .delete_options
                    .iter()
                    .any(|options| options.dry_run.iter().flatten().next().is_some());
            let creation_result =
                timeout(API_TIMEOUT, ensure_evacuation_migration(client, &vm, pod_name, is_dry_run)).await;
            creation_result
                .unwrap_or_else(|_| {
                    Err(anyhow!("creating the migration for pod {pod_name} timed out after {API_TIMEOUT:?}"))
                })
                .unwrap_or_else(|error| format!("cannot migrate: {error}"))
        }
    };
    let prefix = if message.starts_with(WAITING_TEXT) { EVACUATION_PREFIX } else { "" };
    AdmissionResult::retry_later(&format!("{prefix}VirtualMachine {}/{} {message}", request.namespace, vm.name_any()))
}

/// Returns the VM whose name is the prefix of `pod_name`. The pod does not necessarily belong to it.
async fn find_vm_by_pod_name(client: &Client, namespace: &str, pod_name: &str) -> Result<Option<VirtualMachine>> {
    match pod_name.rsplit_once('-') {
        Some((vm_name, suffix)) if suffix.len() == POD_SUFFIX_LEN => {
            let vms = Api::<VirtualMachine>::namespaced(client.clone(), namespace);
            let lookup_result = timeout(API_TIMEOUT, vms.get_opt(vm_name)).await.with_context(|| {
                format!("reading VirtualMachine {namespace}/{vm_name} timed out after {} s", API_TIMEOUT.as_secs())
            })?;
            Ok(lookup_result?)
        }
        _ => Ok(None),
    }
}

fn decide_eviction(vm: &VirtualMachine, pod_name: &str, config: &VirtualMachineConfigSpec) -> Decision {
    let Some(status) = &vm.status else { return Decision::Evict };
    let strategy = config.get_eviction_strategy(&vm.spec);
    if strategy == EvictionStrategy::None || vm.metadata.deletion_timestamp.is_some() {
        return Decision::Evict;
    }
    if let Some(migration) = status
        .get_active_migration()
        .filter(|migration| migration.source_pod_name == pod_name || migration.target_pod_name == pod_name)
    {
        return Decision::WaitForMigration(migration.name.clone());
    }
    let is_stopping = status.run.as_ref().is_some_and(|run| run.stop.is_some());
    if status.pod_name.as_deref() != Some(pod_name) || !status.has_running_phase() || is_stopping {
        return Decision::Evict;
    }
    match status
        .find_condition(condition::LIVE_MIGRATABLE)
        .filter(|migratable_condition| migratable_condition.status == "False")
    {
        None => Decision::Migrate,
        Some(_) if strategy == EvictionStrategy::LiveMigrateIfPossible => Decision::Evict,
        Some(blocking_condition) => {
            let reason = &blocking_condition.message;
            Decision::Deny(format!(
                "has evictionStrategy LiveMigrate and cannot migrate: {reason}. To proceed, {STOP_GUEST_HINT}"
            ))
        }
    }
}

/// Creates the evacuation migration for `pod_name` unless it exists, and returns a description of its state.
async fn ensure_evacuation_migration(
    client: &Client,
    vm: &VirtualMachine,
    pod_name: &str,
    is_dry_run: bool,
) -> Result<String> {
    let migration_name = VirtualMachineMigration::format_evacuation_name(pod_name);
    let migrations = Api::<VirtualMachineMigration>::namespaced(client.clone(), &vm.namespace().unwrap_or_default());
    if let Some(existing_migration) = migrations.get_opt(&migration_name).await? {
        return Ok(format_wait_message(&migration_name, &existing_migration.status.unwrap_or_default()));
    }

    let mut cordoned_node_name = None;
    if let Some(node_name) = vm.status.as_ref().and_then(|status| status.node.as_deref()) {
        let node_spec = Api::<Node>::all(client.clone()).get_opt(node_name).await?.and_then(|node| node.spec);
        cordoned_node_name =
            node_spec.is_some_and(|node_spec| node_spec.unschedulable == Some(true)).then_some(node_name);
    }
    let migration = VirtualMachineMigration::build_evacuation(vm, pod_name, cordoned_node_name);
    match migrations.create(&PostParams { dry_run: is_dry_run, ..PostParams::default() }, &migration).await {
        Err(kube::Error::Api(status)) if !status.is_already_exists() => {
            Ok(format!("cannot migrate: {}", status.message))
        }
        Ok(_) | Err(kube::Error::Api(_)) => Ok(format_wait_message(&migration_name, &MigrationStatus::default())),
        Err(error) => Err(error.into()),
    }
}

/// Formats the denial message, which `kubectl drain` prints.
fn format_wait_message(migration_name: &str, status: &MigrationStatus) -> String {
    let message = status.message.as_deref().map(|message| message.trim_end_matches('.'));
    let detail = match (message, status.reason.as_deref(), status.phase.as_deref()) {
        (None, ..) => String::new(),
        (Some(message), Some("Unschedulable"), _) => {
            format!(": no other node can run it: {message}. Add or free a node, or {STOP_GUEST_HINT}")
        }
        (Some(message), _, Some(phase::FAILED)) => {
            format!(": it failed and will be retried: {message}. To proceed without it, {STOP_GUEST_HINT}")
        }
        (Some(message), ..) => format!(": {message}"),
    };
    format!("{WAITING_TEXT} {migration_name}{detail}")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use serde_json::json;

    use super::*;

    /// Decides the eviction of pod `vm-aaaaa` of a running VM, after merging `status_patch` into its status.
    fn decide_eviction_with_status(strategy: &str, status_patch: Value) -> Decision {
        let mut vm = json!({
            "metadata": { "name": "vm" },
            "spec": { "guest": {}, "evictionStrategy": strategy },
            "status": { "phase": "Running", "podName": "vm-aaaaa", "restartCount": 0 },
        });
        json_patch::merge(&mut vm["status"], &status_patch);
        decide_eviction(&serde_json::from_value(vm).unwrap(), "vm-aaaaa", &Default::default())
    }

    #[test]
    fn only_a_running_guest_with_a_live_migrate_strategy_migrates() {
        assert_eq!(decide_eviction_with_status("LiveMigrate", json!({})), Decision::Migrate);
        assert_eq!(decide_eviction_with_status("LiveMigrateIfPossible", json!({})), Decision::Migrate);
        assert_eq!(decide_eviction_with_status("None", json!({})), Decision::Evict);
        assert_eq!(decide_eviction_with_status("LiveMigrate", json!({ "phase": "Pending" })), Decision::Evict);
        assert_eq!(decide_eviction_with_status("LiveMigrate", json!({ "podName": "vm-bbbbb" })), Decision::Evict);
    }

    #[test]
    fn non_migratable_guest_is_evicted_only_with_live_migrate_if_possible() {
        let non_migratable_status = json!({ "conditions": [{
            "type": "LiveMigratable",
            "status": "False",
            "reason": "HostDevices",
            "message": "the VM has a host device",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }] });
        assert_eq!(
            decide_eviction_with_status("LiveMigrateIfPossible", non_migratable_status.clone()),
            Decision::Evict
        );
        let decision = decide_eviction_with_status("LiveMigrate", non_migratable_status);
        assert!(matches!(decision, Decision::Deny(message) if message.contains("the VM has a host device")));
    }

    #[test]
    fn target_pod_is_not_evicted_during_its_migration() {
        let decide_eviction_at_stage = |stage| {
            let migration = json!({
                "name": "migration",
                "uid": "uid",
                "sourcePodName": "vm-bbbbb",
                "targetPodName": "vm-aaaaa",
                "startedAt": "2026-01-01T00:00:00Z",
                "postCopy": false,
                "stage": stage,
            });
            decide_eviction_with_status("LiveMigrate", json!({ "podName": "vm-bbbbb", "migration": migration }))
        };
        assert_eq!(decide_eviction_at_stage("Ordered"), Decision::WaitForMigration("migration".into()));
        assert_eq!(decide_eviction_at_stage("Failed"), Decision::Evict);
    }
}
