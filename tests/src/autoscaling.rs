//! Autoscaled VMs, and loads for them.

use bellows_shared::size::{ByteSize, MilliCpu};
use bellows_shared::vm::{VirtualMachineStatus, condition};
use serde_json::{Value, json};

use crate::Vm;

/// Builds the spec of a VM with the minimum scale-down delay, in which the agent runs a command.
pub fn build_spec(mut guest: Value) -> Value {
    guest["command"] = json!(["sleep", "1d"]);
    json!({ "autoscaling": { "scaleDownDelaySeconds": 5 }, "guest": guest })
}

pub async fn start_busy_threads(vm: &Vm, thread_count: u32) {
    vm.run_ssh(&format!("for i in $(seq {thread_count}); do yes >/dev/null 2>&1 & done")).await;
}

pub async fn stop_busy_threads(vm: &Vm) {
    vm.run_ssh("killall yes").await;
}

/// Builds a script that allocates `size_mib` in one process, writes to all of it, and exits.
pub fn build_allocation_script(size_mib: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={size_mib}M count=1 iflag=fullblock 2>/dev/null")
}

/// Waits until the guest has the size that autoscaling has chosen, and that size satisfies `predicate`.
pub async fn wait_for_size(
    vm: &Vm,
    description: &str,
    predicate: impl Fn(MilliCpu, u64) -> bool,
) -> VirtualMachineStatus {
    vm.wait_for_status(description, |status| {
        status.is_condition_true(condition::RESIZED)
            && status.autoscaling.as_ref().is_some_and(|desired| {
                status.memory_size == Some(desired.memory)
                    && predicate(desired.cpus, desired.memory.0 / ByteSize::from_mib(1).0)
            })
    })
    .await
}
