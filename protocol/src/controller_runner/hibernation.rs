//! Hibernation. The runner decides when the guest hibernates and wakes, so that neither depends on the controller.

use std::fmt;

use qapi::Empty;
use serde::{Deserialize, Serialize};

use crate::transport::command::command;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetHibernation {
    pub idle_timeout_seconds: Option<u32>,
    pub wakes_on_connection: bool,
    /// Why the guest must be awake, if it must.
    pub inhibit_reason: Option<String>,
    /// Whether kubelet has allocated the guest's memory to the pod, so that a wake need not wait for free memory.
    pub is_memory_allocated: bool,
    pub request: Option<HibernationRequest>,
}
command!(SetHibernation, "bellows-set-hibernation", Empty);

/// Executed once: the runner ignores it while [`HibernationState::last_result`] has its `id`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HibernationRequest {
    pub id: String,
    /// False requests a wake.
    pub should_hibernate: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestResult {
    pub id: String,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HibernationState {
    pub settings: SetHibernation,
    pub phase: Phase,
    /// Why the guest last hibernated, woke or failed to hibernate.
    pub reason: Reason,
    pub message: String,
    pub last_result: Option<RequestResult>,
    /// The machine's size, which cannot be queried over QMP unless the guest is awake.
    pub saved_size: SavedSize,
}

impl HibernationState {
    pub fn find_pending_request(&self) -> Option<&HibernationRequest> {
        let last_id = self.last_result.as_ref().map(|result| &result.id);
        self.settings.request.as_ref().filter(|request| Some(&request.id) != last_id)
    }
}

/// The runner rejects QMP commands in every phase except `Awake`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Awake,
    Saving,
    Hibernated,
    /// A wake is waiting for the node to have enough free memory.
    WaitingForMemory,
    Waking,
}

/// The controller stores these spellings in the condition `Hibernated`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[default]
    Started,
    Idle,
    Requested,
    Traffic,
    Session,
    Inhibited,
    SaveCancelled,
    SaveFailed,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Both memory sizes include the boot memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedSize {
    pub plugged_vcpu_count: u32,
    pub memory_bytes: u64,
    pub requested_memory_bytes: u64,
}
