//! The memory request of a runner pod.

use bellows_shared::size::ByteSize;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::{Vm, wait_for_object};

pub fn get_memory_request_mib(pod: &Pod) -> u64 {
    let memory_request = &json!(pod.spec)["containers"][0]["resources"]["requests"]["memory"];
    serde_json::from_value::<ByteSize>(memory_request.clone()).unwrap().0 >> 20
}

/// Waits until the pod's headroom has been released.
pub async fn wait_for_memory_request(vm: &Vm, expected_mib: u64) {
    let description = format!("requesting {expected_mib} MiB");
    wait_for_object(&vm.pods, &vm.get_pod_name().await, &description, |pod| {
        get_memory_request_mib(pod) == expected_mib
    })
    .await;
}
