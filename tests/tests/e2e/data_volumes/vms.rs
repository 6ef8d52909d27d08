//! VMs on DataVolumes.

use std::os::unix::fs::FileExt;

use bellows_shared::data_volume::{DataVolume, DataVolumePhase};
use bellows_shared::names::{ADOPT_ANNOTATION, DATA_VOLUME_LABEL};
use bellows_shared::vm::PrintableStatus;
use bellows_tests::data_volume::{
    build_manifest, create_data_volume, wait_for_failure, wait_for_status, wait_for_success,
};
use bellows_tests::storage::VolumeSpec;
use bellows_tests::web::WebServer;
use bellows_tests::{
    Sandbox, Vm, create_operation, registry, wait_for_deletion, wait_for_object, wait_for_operation, wait_until,
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::clones::grant_create_permission;
use super::{build_http_source, serve_image};

fn build_guest_on_data_volume(data_volume_name: &str) -> Value {
    json!({ "rootDisk": { "image": null, "dataVolume": { "name": data_volume_name } } })
}

async fn wait_for_printable_status(vm: &Vm, expected_status: PrintableStatus) -> String {
    let status = vm
        .wait_for_status(&format!("{expected_status:?}"), |status| status.printable_status == Some(expected_status))
        .await;
    json!(status.conditions).to_string()
}

async fn wait_for_next_run(vm: &Vm, previous_pod_name: &str) {
    vm.wait_for_status("running again", |status| {
        status.ready == Some(true) && status.pod_name.as_deref() != Some(previous_pod_name)
    })
    .await;
}

#[tokio::test]
async fn synced_data_on_an_imported_disk_survives_a_stop_a_restart_and_a_killed_pod() {
    let (sandbox, server) = tokio::join!(Sandbox::new("imported"), WebServer::start());
    let image_url = format!("docker://{}/demo-disk:dev", registry::start_registry(&sandbox, None).await);
    let build_registry_source =
        |secret_name: &str| json!({ "registry": { "url": image_url, "secretRef": secret_name } });
    let pulled_volume = create_data_volume(
        &sandbox,
        "pulled",
        VolumeSpec::new_filesystem(1200),
        build_registry_source("valid-credentials"),
    )
    .await;
    let _unauthorized_volume = create_data_volume(
        &sandbox,
        "rejected",
        VolumeSpec::new_filesystem(1200),
        build_registry_source("invalid-credentials"),
    )
    .await;
    assert!(wait_for_failure(&sandbox, "rejected").await.contains("authorized"));
    sandbox.run_kubectl(&["delete", "dv", "rejected"]).await.unwrap_stdout();
    wait_for_success(&sandbox, "pulled").await;
    server
        .run_script(&format!(
            "tool qemu-img convert -f raw -O qcow2 '{}' root.qcow2",
            pulled_volume.get_disk_path().display()
        ))
        .await;

    // The StorageClass has a volume on each node, and the VM may run on only one.
    let root_volume =
        VolumeSpec::new_filesystem(1300).with_node("node-2").with_late_binding().create_volume(&sandbox).await;
    let _other_node_volume =
        VolumeSpec::new_filesystem(1300).with_node("node-1").create_volume_in_class_of(&sandbox, &root_volume).await;
    let block_volume = VolumeSpec::new_block(16).create_volume(&sandbox).await;
    let spec = json!({
        "nodeSelector": { "kubernetes.io/hostname": "node-2" },
        "dataVolumeTemplates": [
            build_manifest("root", &root_volume, build_http_source(server.get_http_url("delayed/root.qcow2"))),
            build_manifest("data", &block_volume, json!({ "blank": {} })),
        ],
        "disks": [{ "name": "data", "bus": "virtio", "dataVolume": { "name": "data" } }],
        "guest": build_guest_on_data_volume("root"),
    });
    let vm = sandbox.create_vm("vm", spec).await;
    wait_for_status(&sandbox, "root", "importing", |status| status.phase == DataVolumePhase::ImportInProgress).await;
    wait_for_printable_status(&vm, PrintableStatus::Provisioning).await;
    server.release_responses();
    vm.wait_for_ready().await;
    assert!(root_volume.get_disk_path().exists());

    // Write a qcow2 header, whose backing file is the runner's private key, to the second disk.
    server.run_script("tool qemu-img create -q -f qcow2 -u -b /vm/tls/tls.key -F raw crafted 1M").await;
    let header_base64 = server.run_script("head -c 1024 crafted | base64 -w0").await;
    let find_device_script = "D=/dev/$(dirname $(cd /sys/block; grep -lx 32768 */size))";
    vm.run_ssh(&format!("{find_device_script}; echo {header_base64} | base64 -d >$D; echo stop >/history; sync")).await;
    vm.patch(json!({ "spec": { "runStrategy": "Halted" } })).await;
    wait_for_printable_status(&vm, PrintableStatus::Stopped).await;
    let mut magic_bytes = [0; 4];
    std::fs::File::open(block_volume.get_disk_path()).unwrap().read_exact_at(&mut magic_bytes, 0).unwrap();
    assert_eq!(&magic_bytes, b"QFI\xfb");
    vm.patch(json!({ "spec": { "runStrategy": "Always" } })).await;
    vm.wait_for_ready().await;
    assert_eq!(vm.run_ssh(&format!("{find_device_script}; head -c 1024 $D | base64 -w0")).await, header_base64);

    vm.run_ssh("echo restart >>/history; sync").await;
    let pod_name = vm.get_pod_name().await;
    create_operation(&sandbox, "restart", json!({ "action": "Restart" })).await;
    wait_for_operation(&sandbox, "restart").await;
    wait_for_next_run(&vm, &pod_name).await;

    vm.run_ssh("echo kill >>/history; sync").await;
    let pod_name = vm.get_pod_name().await;
    vm.signal_qemu("KILL").await;
    sandbox
        .run_kubectl(&["delete", "pod", &pod_name, "--force", "--wait=false", "--ignore-not-found"])
        .await
        .unwrap_stdout();
    wait_for_next_run(&vm, &pod_name).await;
    assert_eq!(vm.run_ssh("cat /history").await, "stop\nrestart\nkill");

    vm.delete().await;
    wait_for_deletion(&sandbox.get_api::<DataVolume>(), "root").await;
    wait_for_deletion(&sandbox.get_api::<PersistentVolumeClaim>(), "root").await;
}

#[tokio::test]
async fn templates_are_populated_while_halted_adopted_if_annotated_and_kept_if_orphaned() {
    let sandbox = Sandbox::new("templates").await;
    let build_blank_source = || json!({ "blank": {} });
    let existing_volume =
        create_data_volume(&sandbox, "existing", VolumeSpec::new_filesystem(8), build_blank_source()).await;
    wait_for_success(&sandbox, "existing").await;
    existing_volume.run_script("echo data >disk.img").await.unwrap_stdout();
    let late_bound_volume = VolumeSpec::new_filesystem(8).with_late_binding().create_volume(&sandbox).await;
    let spec = json!({
        "runStrategy": "Halted",
        "dataVolumeTemplates": [
            build_manifest("existing", &existing_volume, build_blank_source()),
            build_manifest("late-bound", &late_bound_volume, build_blank_source()),
        ],
        "disks": [
            { "name": "existing", "dataVolume": { "name": "existing" } },
            { "name": "late-bound", "dataVolume": { "name": "late-bound" } },
        ],
    });
    let vm = sandbox.create_vm("vm", spec).await;
    wait_for_success(&sandbox, "late-bound").await;
    let (data_volumes, vm_uid) = (sandbox.get_api::<DataVolume>(), vm.get_object().await.uid().unwrap());
    assert_eq!(data_volumes.get("existing").await.unwrap().owner_references(), []);
    sandbox.run_kubectl(&["annotate", "dv/existing", &format!("{ADOPT_ANNOTATION}=true")]).await.unwrap_stdout();
    for name in ["existing", "late-bound"] {
        wait_for_object(&data_volumes, name, "owned by the VM", |data_volume| {
            data_volume.owner_references().iter().any(|owner| owner.uid == vm_uid)
        })
        .await;
    }
    wait_for_printable_status(&vm, PrintableStatus::Stopped).await;

    sandbox.run_kubectl(&["delete", "virtualmachines.vm.neon.tech", "vm", "--cascade=orphan"]).await.unwrap_stdout();
    for name in ["existing", "late-bound"] {
        let data_volume = data_volumes.get(name).await.unwrap();
        assert!(
            data_volume.owner_references().is_empty() && data_volume.metadata.deletion_timestamp.is_none(),
            "{name}"
        );
    }
    assert_eq!(existing_volume.run_script("cat disk.img").await.unwrap_stdout(), "data");
}

#[tokio::test]
async fn a_vm_reports_why_its_template_cannot_be_populated() {
    let (sandbox, source_sandbox, server) =
        tokio::join!(Sandbox::new("template-errors"), Sandbox::new("clone-source"), WebServer::start());
    let volume = VolumeSpec::new_filesystem(8).create_volume(&sandbox).await;
    let build_spec = |name: &str, source| {
        let template = build_manifest(name, &volume, source);
        json!({ "dataVolumeTemplates": [template], "guest": build_guest_on_data_volume(name) })
    };
    let vm = sandbox
        .create_vm("missing", build_spec("missing", build_http_source(server.get_http_url("complete/missing"))))
        .await;
    let conditions_json = wait_for_printable_status(&vm, PrintableStatus::DataVolumeError).await;
    assert!(conditions_json.contains("404 Not Found"), "{conditions_json}");
    vm.delete().await;

    let source = json!({ "pvc": { "namespace": source_sandbox.name, "name": "golden" } });
    let vm = sandbox.create_vm("clone", build_spec("clone", source)).await;
    vm.wait_for_status("denied access to the source", |status| {
        json!(status.conditions).to_string().contains("datavolumes/source")
    })
    .await;
    let data_volumes = sandbox.get_api::<DataVolume>();
    assert!(data_volumes.get_opt("clone").await.unwrap().is_none());
    let service_account = json!({ "kind": "ServiceAccount", "namespace": sandbox.name, "name": "default" });
    grant_create_permission(&source_sandbox, "source", service_account, "datavolumes/source").await;
    wait_for_object(&data_volumes, "clone", "created", |_| true).await;
}

#[tokio::test]
async fn an_importer_requests_scratch_space_and_has_the_tolerations_of_a_vm_that_names_its_data_volume() {
    let (sandbox, (server, _)) = tokio::join!(Sandbox::new("named-volume"), serve_image());
    let toleration = json!({ "key": "example.com/vms", "operator": "Exists" });
    let vm = sandbox
        .create_vm("vm", json!({ "tolerations": [toleration], "guest": build_guest_on_data_volume("disk") }))
        .await;
    vm.wait_for_status("observed", |_| true).await;
    let source = build_http_source(server.get_http_url("delayed/disk.qcow2"));
    let _volume = create_data_volume(&sandbox, "disk", VolumeSpec::new_block(16), source).await;

    let importer_selector = ListParams::default().labels(DATA_VOLUME_LABEL);
    let importer =
        wait_until("the importer pod", async || vm.pods.list(&importer_selector).await.unwrap().items.pop()).await;
    let importer_spec = json!(importer.spec);
    assert!(importer_spec["tolerations"].as_array().unwrap().contains(&toleration), "{importer_spec}");
    assert_eq!(importer_spec["containers"][0]["resources"]["requests"]["ephemeral-storage"], "16Mi");
}
