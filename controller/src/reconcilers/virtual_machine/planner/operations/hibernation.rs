//! The operations `Hibernate` and `Wake`. The runner executes each once, identified by its UID.

use std::sync::Arc;

use bellows_shared::operation::{Action, VirtualMachineOperation as Operation};
use bellows_shared::vm::condition;

use super::start::start_operation;
use crate::model::{Cause, Reason};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;

/// Returns why the operation has succeeded or failed, or `None` while it is in progress.
pub fn advance_operation(builder: &mut PlanBuilder, operation: &Arc<Operation>) -> Option<Result<Cause, Cause>> {
    let expected_pod_name = operation.status.as_ref().and_then(|status| status.pod_name.as_ref());
    let pod_name = builder.status.pod_name.as_ref().filter(|_| !builder.is_stopping());
    if pod_name.is_none_or(|pod_name| expected_pod_name.is_some_and(|expected_name| expected_name != pod_name)) {
        let exit = builder.status.last_exit.as_ref().filter(|exit| Some(&exit.pod_name) == expected_pod_name);
        let exit_cause = exit.map(|exit| Cause::new(&exit.reason, &exit.message));
        return Some(Err(exit_cause.unwrap_or(Cause::new(Reason::NotRunning, "the guest has stopped or migrated"))));
    }
    let should_hibernate = operation.spec.action == Action::Hibernate;
    let success_cause = if should_hibernate {
        Cause::new(Reason::Hibernated, "the guest has hibernated")
    } else {
        Cause::new(Reason::Awake, "the guest is awake")
    };
    let run_config = builder.find_run_pod()?.get_supported_run_config();
    if run_config.is_none_or(|run_config| run_config.spec.hibernation.is_none()) {
        let message = "the guest was started without spec.hibernation; set that field and restart the VM";
        return Some(if should_hibernate {
            Err(Cause::new(Reason::HibernationDisabled, message))
        } else {
            Ok(success_cause)
        });
    }
    if builder.status.last_operation_uid != operation.metadata.uid {
        start_operation(builder, operation);
        return None;
    }
    let report = builder.observed.connection.get_report()?;
    let last_result = report.state.hibernation.as_ref()?.last_result.as_ref();
    match &last_result.filter(|result| Some(&result.id) == operation.metadata.uid.as_ref())?.error {
        Some(error) => Some(Err(Cause::new(Reason::HibernationFailed, error))),
        // A client that sees the operation succeed must also see its effect in the VM's status.
        None => (builder.status.is_condition_true(condition::HIBERNATED) != report.state.is_awake())
            .then_some(Ok(success_cause)),
    }
}
