//! Run termination, pod readiness, and objects that are restored from a backup.

use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::names::STARTED_UID_ANNOTATION;
use bellows_shared::operation::VirtualMachineOperation;
use bellows_shared::vm::{LastExit, MAX_LOG_TAIL_BYTES};
use bellows_tests::cluster::run_kubectl;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{
    BUSYBOX_IMAGE, Sandbox, Vm, create_operation, data_volume, migration, registry, wait_for_deletion, wait_for_object,
    wait_for_operation, wait_until,
};
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DeleteParams, ListParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

fn build_script_spec(script: &str) -> Value {
    let guest = json!({ "rootDisk": { "image": BUSYBOX_IMAGE }, "command": ["sh", "-c", script] });
    json!({ "runStrategy": "Once", "guest": guest })
}

async fn wait_for_exit(vm: &Vm) -> LastExit {
    *vm.wait_for_status("terminated", |status| status.last_exit.is_some()).await.last_exit.unwrap()
}

#[tokio::test]
async fn a_guest_that_ignores_a_stop_is_reported_as_killed_and_a_slow_one_gets_its_grace_period() {
    let sandbox = Sandbox::new("killed").await;
    let mut sigterm_ignoring_spec = build_script_spec("trap '' TERM; echo started; while :; do sleep 1; done");
    sigterm_ignoring_spec["terminationGracePeriodSeconds"] = json!(2);
    let slow_shutdown_spec = build_script_spec("trap 'sleep 7; exit 0' TERM; echo started; while :; do sleep 1; done");
    let start_and_stop_vm = async |vm_name: &str, spec: Value| {
        let vm = sandbox.create_running_vm(vm_name, spec).await;
        wait_until("the SIGTERM handler to be installed", async || {
            vm.get_log().await.contains("started").then_some(())
        })
        .await;
        (
            run_kubectl(&["vm", "stop", vm_name, "--namespace", &sandbox.name]).await.unwrap_stdout(),
            wait_for_exit(&vm).await,
        )
    };
    let ((killed_output, killed_exit), (clean_output, clean_exit)) = tokio::join!(
        start_and_stop_vm("ignores-sigterm", sigterm_ignoring_spec),
        start_and_stop_vm("slow", slow_shutdown_spec)
    );

    assert!(killed_output.ends_with("stopped (killed: ShutdownTimedOut)"), "{killed_output}");
    assert_eq!((&*killed_exit.reason, killed_exit.root_disk_discarded), ("ShutdownTimedOut", true));
    assert!(clean_output.ends_with(" stopped"), "{clean_output}");
    assert_eq!((&*clean_exit.reason, clean_exit.log_tail), ("StopOperation", None));
    let selector = ListParams::default().fields("type=Warning,reason=ShutdownTimedOut");
    let find_warning = async || sandbox.get_api::<Event>().list(&selector).await.unwrap().items.pop();
    assert_eq!(
        wait_until("the ShutdownTimedOut event", find_warning).await.involved_object.name.unwrap(),
        "ignores-sigterm"
    );
}

#[tokio::test]
async fn a_viewer_can_read_the_cause_and_last_output_of_a_crash_a_panic_and_an_out_of_memory_kill() {
    let sandbox = Sandbox::new("crash").await;
    sandbox
        .run_kubectl(&["create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer"])
        .await
        .unwrap_stdout();
    let cases = [
        ("crash", "seq 3000; echo last output; exit 3", "CommandFailed", Some(3), "3000\nlast output"),
        ("panic", "echo c >/proc/sysrq-trigger", "GuestPanicked", None, "Kernel panic"),
        ("oom", "echo allocating; exec tail /dev/zero", "GuestOutOfMemory", Some(137), "Out of memory"),
    ];
    for (vm_name, script, expected_reason, expected_exit_code, expected_output) in cases {
        let vm = sandbox.create_vm(vm_name, build_script_spec(script)).await;
        let exit = wait_for_exit(&vm).await;
        assert_eq!((&*exit.reason, exit.exit_code), (expected_reason, expected_exit_code), "{exit:?}");
        assert!(exit.log_tail.unwrap().len() <= MAX_LOG_TAIL_BYTES);
        wait_for_deletion(&vm.pods, &exit.pod_name).await;

        let run_as_viewer = async |arguments: &[&str]| {
            let flags = ["vm", "--namespace", &sandbox.name, "--as=viewer"];
            run_kubectl(&[&flags, arguments].concat()).await.unwrap_stdout()
        };
        let status_output = run_as_viewer(&["status", vm_name]).await;
        assert!(
            status_output.contains(expected_reason) && status_output.contains("logs --previous"),
            "{status_output}"
        );
        let log = run_as_viewer(&["logs", "--previous", vm_name]).await;
        assert!(log.contains(expected_output), "{log}");
    }
}

async fn wait_for_endpoint(sandbox: &Sandbox, is_ready: bool) {
    let has_expected_readiness = async || {
        let endpoint_slices = sandbox.get_api::<EndpointSlice>().list(&ListParams::default()).await.unwrap();
        (json!(endpoint_slices.items)[0]["endpoints"][0]["conditions"]["ready"] == is_ready).then_some(())
    };
    wait_until(&format!("an endpoint with ready={is_ready}"), has_expected_readiness).await;
}

#[tokio::test]
async fn a_service_routes_to_a_guest_only_after_it_has_booted_and_while_it_is_not_paused() {
    let sandbox = Sandbox::new("endpoint").await;
    let spec = json!({ "selector": { "vm.neon.tech/name": "vm" }, "ports": [{ "port": 8000 }] });
    sandbox.create_object::<Service>(json!({ "metadata": { "name": "vm" }, "spec": spec })).await;
    let vm = sandbox.create_vm("vm", json!({ "paused": true })).await;
    let pod_name = vm.wait_for_status("paused", |status| status.is_condition_true("Paused")).await.pod_name.unwrap();
    let has_condition = |pod: &Pod, condition_type: &str| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == condition_type && condition.status == "True")
    };
    let pod = wait_for_object(&vm.pods, &pod_name, "started", |pod| has_condition(pod, "ContainersReady")).await;
    assert!(!has_condition(&pod, "Ready"));

    for is_paused in [false, true, false] {
        vm.patch(json!({ "spec": { "paused": is_paused } })).await;
        wait_for_endpoint(&sandbox, !is_paused).await;
    }
}

/// Deletes the object and creates it again without its status, as a restore from a backup does.
async fn restore_from_backup<K>(sandbox: &Sandbox, name: &str)
where
    K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    K: Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
{
    let api = sandbox.get_api::<K>();
    let backup = wait_for_object(&api, name, "annotated with its started UID", |object| {
        object.annotations().contains_key(STARTED_UID_ANNOTATION)
    })
    .await;
    api.delete(name, &DeleteParams::default()).await.unwrap();
    wait_for_deletion(&api, name).await;
    let metadata = json!({ "name": name, "annotations": backup.annotations() });
    sandbox.create_object::<K>(json!({ "metadata": metadata, "spec": json!(backup)["spec"] })).await;
}

#[tokio::test]
async fn a_restored_operation_or_migration_does_not_run_again() {
    let sandbox = Sandbox::new("replay").await;
    let vm = sandbox.create_vm("vm", json!({ "runStrategy": "Manual" })).await;
    create_operation(&sandbox, "stop", json!({ "action": "Stop" })).await;
    wait_for_operation(&sandbox, "stop").await;
    create_operation(&sandbox, "start", json!({ "action": "Start" })).await;
    vm.wait_for_ready().await;
    let pod_name = migration::migrate_vm(&sandbox, "migration", json!({})).await.target_pod_name;

    restore_from_backup::<VirtualMachineOperation>(&sandbox, "stop").await;
    assert_eq!(wait_for_operation(&sandbox, "stop").await.reason.unwrap(), "AlreadyExecuted");
    restore_from_backup::<VirtualMachineMigration>(&sandbox, "migration").await;
    migration::wait_for_termination_reason(&sandbox, "migration", "AlreadyExecuted").await;
    assert_eq!(vm.wait_for_ready().await.pod_name, pod_name);
}

#[tokio::test]
async fn a_vm_with_a_pvc_as_root_resizes_to_and_from_its_max() {
    let sandbox = Sandbox::new("qos").await;
    let image_url = format!("docker://{}/demo-disk:dev", registry::start_registry(&sandbox, None).await);
    let source = json!({ "registry": { "url": image_url, "secretRef": "valid-credentials" } });
    let _volume = data_volume::create_data_volume(&sandbox, "root", VolumeSpec::new_filesystem(1200), source).await;
    let spec = json!({
        // Cancels the embedded cluster's cpuAllocationRatio, so that the CPU request equals the limit.
        "overcommit": { "cpu": "100m" },
        "guest": {
            "memorySlots": { "use": 4, "max": 4 },
            "rootDisk": { "image": null, "dataVolume": { "name": "root" } },
        },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    let resources = json!(vm.get_pod().await.spec)["containers"][0]["resources"].clone();
    assert_eq!(resources["requests"]["cpu"], resources["limits"]["cpu"]);

    let (_, max_memory_mib) = vm.get_guest_size().await;
    for (slot_count, expected_memory_mib) in [(3, max_memory_mib - 128), (4, max_memory_mib)] {
        vm.resize(json!(1), slot_count).await;
        assert_eq!(vm.get_guest_size().await.1, expected_memory_mib);
    }
}
