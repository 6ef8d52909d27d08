//! The embedded cluster's DNS and default StorageClass, tested with plain pods.

use std::path::Path;

use bellows_tests::cluster::NODES;
use bellows_tests::environment::{get_env_var, has_vm_nodes};
use bellows_tests::{
    BUSYBOX_IMAGE, Output, Sandbox, exec_in_container, wait_for_deletion, wait_for_object, wait_until,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Service};
use kube::Api;
use serde_json::json;

/// The path of the mount or of the device in each pod.
const VOLUME_PATH: &str = "/volume";

#[tokio::test]
async fn each_nameserver_resolves_a_service_and_rejects_an_external_name() {
    let sandbox = Sandbox::new("dns").await;
    let spec = json!({ "ipFamilyPolicy": "PreferDualStack", "ports": [{ "port": 80 }] });
    let service: Service = sandbox.create_object(json!({ "metadata": { "name": "web" }, "spec": spec })).await;
    let cluster_ips = service.spec.unwrap().cluster_ips.unwrap();
    let nameservers = sandbox.run_in_client_pod("sed -n 's/^nameserver //p' /etc/resolv.conf").await.unwrap_stdout();
    assert_eq!(nameservers.lines().count(), cluster_ips.len(), "{nameservers}");

    for nameserver in nameservers.lines() {
        let lookup_command = format!("nslookup web.{}.svc.cluster.local {nameserver}", sandbox.name);
        wait_until(&format!("`{lookup_command}` to return {cluster_ips:?}"), async || {
            let answer = sandbox.run_in_client_pod(&lookup_command).await.stdout;
            cluster_ips.iter().all(|address| answer.contains(&format!("Address: {address}"))).then_some(())
        })
        .await;
        let output = sandbox.run_in_client_pod(&format!("nslookup bellows.invalid {nameserver}")).await;
        assert!(output.stdout.contains("NXDOMAIN"), "{output:?}");
    }
}

/// A ReadWriteMany PVC of the default class, and a pod on each node that uses it and is named for the node.
struct SharedVolume {
    sandbox: Sandbox,
}

impl SharedVolume {
    async fn create(volume_mode: &str, size: &str) -> Self {
        let sandbox = Sandbox::new("default-class").await;
        let resources = json!({ "requests": { "storage": size } });
        let spec = json!({ "accessModes": ["ReadWriteMany"], "volumeMode": volume_mode, "resources": resources });
        sandbox.create_object::<PersistentVolumeClaim>(json!({ "metadata": { "name": "data" }, "spec": spec })).await;
        let volume = Self { sandbox };
        volume.wait_for_capacity(size).await;

        let (list_field, path_field) =
            if volume_mode == "Block" { ("volumeDevices", "devicePath") } else { ("volumeMounts", "mountPath") };
        for node in NODES {
            let spec = json!({
                "nodeSelector": { "kubernetes.io/hostname": node },
                "terminationGracePeriodSeconds": 0,
                "containers": [{
                    "name": "main",
                    "image": BUSYBOX_IMAGE,
                    "command": ["sleep", "3600"],
                    list_field: [{ "name": "data", path_field: VOLUME_PATH }],
                }],
                "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }],
            });
            volume.sandbox.create_object::<Pod>(json!({ "metadata": { "name": node }, "spec": spec })).await;
        }
        for node in NODES {
            let is_running = |pod: &Pod| json!(pod.status)["phase"] == "Running";
            wait_for_object(&volume.sandbox.get_api(), node, "running", is_running).await;
        }
        volume
    }

    async fn run_script(&self, node: &str, script: &str) -> Output {
        exec_in_container(&self.sandbox.get_api(), node, "main", &["sh", "-ec", script]).await
    }

    async fn assert_runs_out_of_space(&self, node: &str, script: &str) {
        let output = self.run_script(node, script).await;
        assert!(!output.success && output.stderr.contains("No space left on device"), "{script}: {output:?}");
    }

    async fn wait_for_capacity(&self, size: &str) {
        let has_capacity = |pvc: &PersistentVolumeClaim| json!(pvc.status)["capacity"]["storage"] == size;
        wait_for_object(&self.sandbox.get_api(), "data", &format!("of capacity {size}"), has_capacity).await;
    }

    async fn expand_to(&self, size: &str) {
        let patch = json!({ "spec": { "resources": { "requests": { "storage": size } } } }).to_string();
        self.sandbox.run_kubectl(&["patch", "pvc/data", "--patch", &patch]).await.unwrap_stdout();
        self.wait_for_capacity(size).await;
    }

    async fn assert_deleted_with_pvc(self) {
        let pvc = self.sandbox.get_api::<PersistentVolumeClaim>().get("data").await.unwrap();
        let volume_name = pvc.spec.unwrap().volume_name.unwrap();
        let directory = Path::new(&get_env_var("BELLOWS_SHARED")).join("provisioned-volumes").join(&volume_name);
        assert!(directory.exists(), "{} does not exist", directory.display());
        self.sandbox.run_kubectl(&["delete", "pods,pvc", "--all", "--wait=false"]).await.unwrap_stdout();
        wait_for_deletion(&Api::<PersistentVolume>::all(self.sandbox.client.clone()), &volume_name).await;
        assert!(!directory.exists(), "{} still exists", directory.display());
    }
}

#[tokio::test]
async fn a_filesystem_volume_is_shared_limited_expanded_and_deleted() {
    let volume = SharedVolume::create("Filesystem", "300Mi").await;
    volume.run_script(NODES[0], &format!("echo shared >{VOLUME_PATH}/file")).await.unwrap_stdout();
    assert_eq!(volume.run_script(NODES[1], &format!("cat {VOLUME_PATH}/file")).await.unwrap_stdout(), "shared");

    let build_allocate_script = |size_mib: u32| format!("fallocate -l {} {VOLUME_PATH}/filler", size_mib << 20);
    // VM nodes do not enforce the size.
    if !has_vm_nodes() {
        volume.assert_runs_out_of_space(NODES[0], &build_allocate_script(300)).await;
    }
    volume.expand_to("500Mi").await;
    volume.run_script(NODES[1], &build_allocate_script(300)).await.unwrap_stdout();
    volume.assert_deleted_with_pvc().await;
}

#[tokio::test]
async fn a_block_volume_is_shared_limited_expanded_and_deleted() {
    if has_vm_nodes() {
        return assert_block_pvc_is_rejected().await;
    }
    let volume = SharedVolume::create("Block", "8Mi").await;
    let build_write_script =
        |offset_mib: u32| format!("echo shared | dd of={VOLUME_PATH} bs=1M seek={offset_mib} conv=fsync");
    let build_read_script =
        |offset_mib: u32| format!("dd if={VOLUME_PATH} bs=1M skip={offset_mib} count=1 | head -c 6");
    volume.run_script(NODES[0], &build_write_script(7)).await.unwrap_stdout();
    assert_eq!(volume.run_script(NODES[1], &build_read_script(7)).await.unwrap_stdout(), "shared");

    volume.assert_runs_out_of_space(NODES[0], &build_write_script(8)).await;
    volume.expand_to("16Mi").await;
    volume.run_script(NODES[1], &build_write_script(15)).await.unwrap_stdout();
    assert_eq!(volume.run_script(NODES[0], &build_read_script(15)).await.unwrap_stdout(), "shared");
    volume.assert_deleted_with_pvc().await;
}

async fn assert_block_pvc_is_rejected() {
    let sandbox = Sandbox::new("default-class").await;
    let resources = json!({ "requests": { "storage": "8Mi" } });
    let spec = json!({ "accessModes": ["ReadWriteMany"], "volumeMode": "Block", "resources": resources });
    sandbox.create_object::<PersistentVolumeClaim>(json!({ "metadata": { "name": "data" }, "spec": spec })).await;
    wait_until("the event that rejects the PVC", async || {
        let description = sandbox.run_kubectl(&["describe", "pvc/data"]).await.stdout;
        description.contains("Block is not supported on VM nodes").then_some(())
    })
    .await;
}
