//! Reads and updates the hibernation part of the state that the runner reports.

use bellows_protocol::hibernation::{HibernationState, Phase, Reason, RequestResult};
use bellows_protocol::text::{MAX_ERROR_BYTES, truncate_middle};

use crate::vm::Vm;

pub fn get_hibernation_state(vm: &Vm) -> HibernationState {
    vm.borrow_state().hibernation.as_deref().cloned().unwrap_or_default()
}

pub fn update_hibernation_state(vm: &Vm, modify_state: impl FnOnce(&mut HibernationState)) {
    vm.update_state(|state| modify_state(state.hibernation.get_or_insert_default()));
}

pub async fn wait_for_hibernation_state(vm: &Vm, predicate: impl Fn(&HibernationState) -> bool) {
    vm.wait_for_state(|state| state.hibernation.as_deref().is_some_and(&predicate)).await;
}

pub fn set_phase(vm: &Vm, phase: Phase) {
    update_hibernation_state(vm, |state| state.phase = phase);
}

pub fn set_phase_and_reason(vm: &Vm, phase: Phase, reason: Reason, message: &str) {
    tracing::info!("hibernation phase {phase:?}, reason {reason}: {message}");
    let message = truncate_middle(message, MAX_ERROR_BYTES);
    update_hibernation_state(vm, |state| (state.phase, state.reason, state.message) = (phase, reason, message));
}

pub fn finish_request(vm: &Vm, id: String, error: Option<&str>) {
    let error = error.map(|error| truncate_middle(error, MAX_ERROR_BYTES));
    update_hibernation_state(vm, |state| state.last_result = Some(RequestResult { id, error }));
}
