//! The baseline: the API writes from a VM's creation to its pod, replayed by a plain client on a custom kind that
//! Bellows does not watch.

use bellows_shared::names::{FINALIZER, format_runner_secret_name, format_ssh_secret_name};
use bellows_shared::run_config;
use bellows_shared::vm::VirtualMachine;
use bellows_tests::cluster::run_kubectl_blocking;
use bellows_tests::{Sandbox, wait_until};
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

const API_GROUP: &str = "vm.neon.tech";

/// The objects that were written for one VM, as JSON text in which its name and UID can be replaced.
pub struct Recording {
    vm_name: String,
    vm_uid: String,
    vm_json: String,
    status_json: String,
    secrets_json: [String; 2],
    pod_json: String,
}

impl Recording {
    /// The VM's pod must still be pending, and `vm_name` must not occur elsewhere in its manifests.
    pub async fn from_vm(sandbox: &Sandbox, vm_name: &str) -> Self {
        let vm: VirtualMachine = sandbox.get_api().get(vm_name).await.unwrap();
        let status = vm.status.as_ref().unwrap();
        let pod: Pod = sandbox.get_api().get(status.pod_name.as_ref().unwrap()).await.unwrap();
        let record_secret = async |secret_name: String| {
            serialize_for_create(&sandbox.get_api::<Secret>().get(&secret_name).await.unwrap())
        };
        Self {
            vm_name: vm_name.into(),
            vm_uid: vm.uid().unwrap(),
            vm_json: serialize_for_create(&vm),
            status_json: json!(status).to_string(),
            secrets_json: [
                record_secret(format_ssh_secret_name(vm_name)).await,
                record_secret(format_runner_secret_name(vm_name)).await,
            ],
            pod_json: serialize_for_create(&pod),
        }
    }
}

fn serialize_for_create(object: &impl Serialize) -> String {
    let mut object = json!(object);
    let server_fields = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
    object["metadata"].as_object_mut().unwrap().retain(|key, _| !server_fields.contains(&&**key));
    object.as_object_mut().unwrap().remove("status");
    // The garbage collector removes this finalizer automatically.
    let object_json = object.to_string().replace(FINALIZER, "foregroundDeletion");
    // Only the controller may request the node agent's resources.
    let object_json = object_json.replace(r#""neonvm/"#, r#""shadow/"#);
    object_json.replace(r#""VirtualMachine""#, r#""Shadow""#).replace(run_config::RUN_CONFIG_ENV, "SHADOW_BOOT")
}

/// A CRD that mirrors VirtualMachine, which is deleted on drop.
pub struct ShadowKind {
    client: Client,
    namespace: String,
    group: String,
}

impl ShadowKind {
    pub async fn with_vm_schema(sandbox: &Sandbox) -> Self {
        Self::create_crd(sandbox, "strict", json!(VirtualMachine::crd().spec.versions[0].schema)).await
    }

    pub async fn without_schema(sandbox: &Sandbox) -> Self {
        let any_object = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        Self::create_crd(sandbox, "schemaless", json!({ "openAPIV3Schema": any_object })).await
    }

    async fn create_crd(sandbox: &Sandbox, group_prefix: &str, schema: Value) -> Self {
        let (client, namespace) = (sandbox.client.clone(), sandbox.name.clone());
        let shadow_kind = Self { client, group: format!("{group_prefix}.{namespace}.test"), namespace };
        let version = json!({ "name": "v1", "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } });
        let names = json!({ "kind": "Shadow", "plural": "shadows" });
        let spec = json!({ "group": shadow_kind.group, "scope": "Namespaced", "names": names, "versions": [version] });
        let definition =
            serde_json::from_value(json!({ "metadata": { "name": shadow_kind.format_crd_name() }, "spec": spec }))
                .unwrap();
        let definitions = Api::<CustomResourceDefinition>::all(shadow_kind.client.clone());
        definitions.create(&PostParams::default(), &definition).await.unwrap();
        let build_list_request = || shadow_kind.create_request_builder().list(&Default::default()).unwrap();
        wait_until("the shadow kind to be served", async || {
            shadow_kind.client.request_text(build_list_request()).await.ok()
        })
        .await;
        shadow_kind
    }

    fn format_crd_name(&self) -> String {
        format!("shadows.{}", self.group)
    }

    fn create_request_builder(&self) -> Request {
        Request::new(format!("/apis/{}/v1/namespaces/{}/shadows", self.group, self.namespace))
    }

    /// Replays the writes in the controller's order.
    pub async fn replay_writes(&self, recording: &Recording, vm_name: &str) {
        let substitute_names =
            |object_json: &str| object_json.replace(&recording.vm_name, vm_name).replace(API_GROUP, &self.group);
        let build_post_request = |request_builder: Request, body: String| {
            request_builder.create(&PostParams::default(), body.into()).unwrap()
        };
        let created_object: Value = self
            .client
            .request(build_post_request(self.create_request_builder(), substitute_names(&recording.vm_json)))
            .await
            .unwrap();

        let status: Value = serde_json::from_str(&substitute_names(&recording.status_json)).unwrap();
        let operations = json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": created_object["metadata"]["resourceVersion"] },
            { "op": "add", "path": "/status", "value": status },
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).unwrap());
        let request = self
            .create_request_builder()
            .patch_subresource("status", vm_name, &PatchParams::default(), &patch)
            .unwrap();
        self.client.request_text(request).await.unwrap();

        let create_object = async |resource: &str, object_json: &str| {
            let body = substitute_names(object_json)
                .replace(&recording.vm_uid, created_object["metadata"]["uid"].as_str().unwrap());
            let request_builder = Request::new(format!("/api/v1/namespaces/{}/{resource}", self.namespace));
            self.client.request_text(build_post_request(request_builder, body)).await.unwrap();
        };
        tokio::join!(
            create_object("secrets", &recording.secrets_json[0]),
            create_object("secrets", &recording.secrets_json[1])
        );
        create_object("pods", &recording.pod_json).await;
    }
}

impl Drop for ShadowKind {
    fn drop(&mut self) {
        run_kubectl_blocking(&["delete", "customresourcedefinition", &self.format_crd_name(), "--wait=false"]);
    }
}
