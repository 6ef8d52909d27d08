//! Namespaces with a LimitRange.

use bellows_tests::Sandbox;
use bellows_tests::data_volume::{create_data_volume, wait_for_success};
use bellows_tests::disks::{self, build_mounted_disk};
use bellows_tests::storage::VolumeSpec;
use k8s_openapi::api::core::v1::LimitRange;
use serde_json::json;

#[tokio::test]
async fn helper_containers_meet_a_minimum_and_a_ratio_and_share_the_runners_selinux_level() {
    let sandbox = Sandbox::new("limit-range").await;
    let limits = json!({
        "type": "Container",
        "min": { "cpu": "20m", "memory": "64Mi" },
        "max": { "cpu": "1500m" },
        "maxLimitRequestRatio": { "cpu": "20", "memory": "4" },
    });
    sandbox
        .create_object::<LimitRange>(json!({ "metadata": { "name": "limits" }, "spec": { "limits": [limits] } }))
        .await;
    let _volume = create_data_volume(&sandbox, "data", VolumeSpec::new_filesystem(32), json!({ "blank": {} })).await;
    let (vm, ()) = tokio::join!(sandbox.create_running_vm("vm", json!({})), wait_for_success(&sandbox, "data"));

    disks::set_disks(&vm, &[build_mounted_disk("data")]).await;
    let attachment_pod_name = disks::wait_for_ready(&vm, "data").await.attach_pod_name.unwrap();
    assert_eq!(vm.run_ssh("echo content >/data/file; sync; cat /data/file").await, "content");
    let [runner_level, attachment_level] = [vm.get_pod().await, vm.pods.get(&attachment_pod_name).await.unwrap()]
        .map(|pod| json!(pod.spec)["securityContext"]["seLinuxOptions"]["level"].as_str().unwrap().to_owned());
    assert_eq!(runner_level, attachment_level);
}
