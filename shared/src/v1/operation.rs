//! The `VirtualMachineOperation` kind: a one-off request to a VM.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use crate::v1::field_defaults::default_i32;

/// The action and its VM. Immutable.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "vm.neon.tech",
    version = "v1",
    kind = "VirtualMachineOperation",
    shortname = "vmop",
    namespaced,
    status = "OperationStatus",
    derive = "PartialEq",
    selectable = ".spec.vmName",
    doc = "A request to start, stop, restart, hibernate or wake a virtual machine, or to dump its memory. A VM's operations are executed once each, in order.",
    printcolumn(name = "VM", type_ = "string", json_path = ".spec.vmName"),
    printcolumn(name = "Action", type_ = "string", json_path = ".spec.action"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = json!([
    { "rule": "self == oldSelf", "message": "an operation cannot be changed; create another" },
    {
        "rule": "self.action in ['Stop', 'Restart'] || !(has(self.gracePeriodSeconds) || has(self.force))",
        "message": "gracePeriodSeconds and force apply only to Stop and Restart",
    },
    { "rule": "has(self.claimName) == (self.action == 'MemoryDump')", "message": "claimName must be set if and only if action is MemoryDump" },
    {
        "rule": "!(has(self.gracePeriodSeconds) && has(self.force) && self.force)",
        "message": "gracePeriodSeconds and force are mutually exclusive",
    },
])))]
pub struct VirtualMachineOperationSpec {
    /// The VM, in the operation's namespace.
    #[schemars(length(min = 1, max = 253))]
    pub vm_name: String,
    /// `Start`, `Stop`, `Restart`, `Hibernate`, `Wake` or `MemoryDump`.
    pub action: Action,
    /// The Filesystem PVC that a `MemoryDump` is written to.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: Option<String>,
    /// The guest's shutdown timeout, in seconds. Overrides the VM's `terminationGracePeriodSeconds`.
    #[schemars(range(min = 0, max = 86400))]
    pub grace_period_seconds: Option<i64>,
    /// Stops the guest without waiting for it to shut down.
    pub force: Option<bool>,
    /// The time to live, in seconds, after which a finished operation is deleted.
    #[serde(default = "default_i32::<3600>")]
    #[schemars(range(min = 0, max = 31_536_000))]
    pub ttl_seconds_after_finished: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Start,
    Stop,
    Restart,
    Hibernate,
    Wake,
    MemoryDump,
}

/// The operation's progress.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = json!({ "phase": "Pending" })))]
pub struct OperationStatus {
    /// `Pending` until the VM's earlier operations are done, then `Running`, then `Succeeded` or `Failed`.
    pub phase: OperationPhase,
    /// A machine-readable reason for the outcome.
    pub reason: Option<String>,
    /// A human-readable description of the outcome.
    pub message: Option<String>,
    /// The UID of the VM that the operation applies to. A later VM with the same name is not affected.
    #[serde(rename = "vmUID")]
    pub vm_uid: Option<String>,
    /// The pod of the run that the operation applies to.
    pub pod_name: Option<String>,
    /// A memory dump's file, in its PVC.
    pub file_name: Option<String>,
    /// When the operation began.
    pub started_at: Option<Time>,
    /// When the operation finished.
    pub finished_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OperationPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl VirtualMachineOperation {
    pub fn get_phase(&self) -> OperationPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.get_phase(), OperationPhase::Succeeded | OperationPhase::Failed)
    }
}
