//! A container registry that requires TLS and a password. It serves `plain:dev` and `demo-disk:dev`.

use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use serde_json::{Value, json};

use crate::{Sandbox, wait_for_object, wait_until};

/// The ClusterIP that is part of the name of [`PLAIN_IMAGE`]. Only one test at a time can request it.
pub const REGISTRY_ADDRESS: &str = "10.96.0.250";
pub const PLAIN_IMAGE: &str = "10.96.0.250:5000/plain:dev";

/// Starts the registry, creates the pull Secrets `valid-credentials` and `invalid-credentials`, and returns the
/// registry's `host:port`.
pub async fn start_registry(sandbox: &Sandbox, cluster_ip: Option<&str>) -> String {
    let spec = json!({ "clusterIP": cluster_ip, "selector": { "app": "registry" }, "ports": [{ "port": 5000 }] });
    let service: Service = sandbox.create_object(json!({ "metadata": { "name": "registry" }, "spec": spec })).await;
    let address = service.spec.unwrap().cluster_ip.unwrap();
    let registry_host = format!("{address}:5000");

    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([address.clone()]).unwrap();
    let tls_data = json!({ "tls.crt": cert.pem(), "tls.key": signing_key.serialize_pem() });
    sandbox.create_object::<Secret>(json!({ "metadata": { "name": "tls" }, "stringData": tls_data })).await;
    for (secret_name, password) in
        [("valid-credentials", "valid-password"), ("invalid-credentials", "invalid-password")]
    {
        let docker_config = json!({ "auths": { &registry_host: { "username": "tenant", "password": password } } });
        let secret_data = json!({ ".dockerconfigjson": docker_config.to_string(), "ca.crt": cert.pem() });
        let secret = json!({
            "metadata": { "name": secret_name },
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": secret_data,
        });
        sandbox.create_object::<Secret>(secret).await;
    }
    let container =
        json!({ "image": "localhost/bellows/registry:dev", "volumeMounts": [{ "name": "tls", "mountPath": "/tls" }] });
    create_ready_pod(sandbox, "registry", container, json!([{ "name": "tls", "secret": { "secretName": "tls" } }]))
        .await;
    let connect_command = format!("nc -w 2 {address} 5000 </dev/null");
    wait_until("the registry to accept connections", async || {
        sandbox.run_in_client_pod(&connect_command).await.success.then_some(())
    })
    .await;
    registry_host
}

/// Creates a single-container pod with the label `app={pod_name}`, and waits until it is ready.
pub async fn create_ready_pod(sandbox: &Sandbox, pod_name: &str, mut container: Value, volumes: Value) {
    container["name"] = pod_name.into();
    let spec = json!({ "containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 0 });
    sandbox
        .create_object::<Pod>(json!({ "metadata": { "name": pod_name, "labels": { "app": pod_name } }, "spec": spec }))
        .await;
    wait_for_object(&sandbox.get_api::<Pod>(), pod_name, "ready", |pod| {
        json!(pod.status)["containerStatuses"][0]["ready"] == true
    })
    .await;
}
