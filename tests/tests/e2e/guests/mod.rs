//! Every kind of guest, checked from inside the guest. `cargo xtask guests` builds the images.

mod agent;
mod container_images;
mod faulty_agent;
mod firmware;
mod neonvm;
mod start_failures;

use bellows_shared::names::RUNNER_CONTAINER;
use bellows_shared::vm::LastExit;
use bellows_tests::{Sandbox, Vm, wait_until};
use futures::AsyncReadExt;
use kube::api::LogParams;
use serde_json::Value;

/// Text that is corrupted by any missing quoting or escaping.
const SPECIAL_CHARACTERS: &str = "it's \"naïve\", $(HOME) $$ `id` \\n\nsecond line 日本";

fn format_image_name(name: &str) -> String {
    format!("localhost/bellows/{name}:dev")
}

/// Runs a VM with the restart policy Never, and returns its `lastExit`.
async fn run_vm_to_exit(sandbox: &Sandbox, vm_name: &str, mut spec: Value) -> LastExit {
    spec["restartPolicy"] = "Never".into();
    *sandbox
        .create_vm(vm_name, spec)
        .await
        .wait_for_status("terminated", |status| status.last_exit.is_some())
        .await
        .last_exit
        .unwrap()
}

async fn wait_for_log(vm: &Vm, expected_text: &str) {
    wait_until(&format!("{expected_text:?} in the log"), async || {
        vm.get_log().await.contains(expected_text).then_some(())
    })
    .await;
}

/// Streams the pod's log until `exit_trigger` has terminated the run. The log cannot be read later, because the pod is
/// deleted.
async fn follow_log_to_exit(vm: &Vm, exit_trigger: impl Future) -> String {
    let log_params = LogParams { follow: true, container: Some(RUNNER_CONTAINER.into()), ..Default::default() };
    let mut log_stream = vm.pods.log_stream(&vm.get_pod_name().await, &log_params).await.unwrap();
    let mut log = String::new();
    tokio::join!(log_stream.read_to_string(&mut log), exit_trigger).0.unwrap();
    log
}

/// Returns whether the guest's clock is between the host's times before and after the query.
async fn is_clock_synced(vm: &Vm) -> bool {
    let start_seconds = jiff::Timestamp::now().as_second();
    let guest_seconds: i64 = vm.run_ssh("date +%s").await.parse().unwrap();
    (start_seconds - 1..=jiff::Timestamp::now().as_second()).contains(&guest_seconds)
}
