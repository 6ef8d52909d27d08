//! The two status writes with which an operation takes effect: the operation's and the VM's.

use std::sync::Arc;

use bellows_shared::operation::{OperationPhase, OperationStatus, VirtualMachineOperation as Operation};

use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::plan::Step;

/// Records `operation` in the VM's status, and returns the operation's status in the phase `Running`.
pub fn start_operation(builder: &mut PlanBuilder, operation: &Arc<Operation>) -> OperationStatus {
    let running_status = match &operation.status {
        Some(status) if status.phase == OperationPhase::Running => status.clone(),
        _ => OperationStatus {
            phase: OperationPhase::Running,
            vm_uid: builder.vm.metadata.uid.clone(),
            pod_name: builder.status.pod_name.clone(),
            started_at: Some(builder.get_current_time()),
            ..OperationStatus::default()
        },
    };
    builder.status.last_operation_uid = operation.metadata.uid.clone();
    builder.steps.push(Step::WriteOperation(operation.clone(), Box::new(running_status.clone())));
    running_status
}
