//! PostgreSQL in a VM, with a client pod.

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::Api;
use serde_json::{Value, json};

use crate::registry::create_ready_pod;
use crate::{Output, Sandbox, Vm, exec_in_container, wait_until};

const IMAGE: &str = "localhost/bellows/postgres:dev";
const START_SCRIPT: &str = "initdb -A trust --no-sync && echo 'host all all all trust' >> $PGDATA/pg_hba.conf &&
    exec postgres -h '*' -k /tmp";

pub struct Database {
    pub vm: Vm,
    pods: Api<Pod>,
    client_pod_name: String,
}

impl Database {
    /// Starts a VM with `spec_overrides` merged into its spec, and creates the tables of `pgbench`.
    pub async fn start(sandbox: &Sandbox, vm_name: &str, spec_overrides: Value) -> Self {
        let mut spec = json!({
            "readinessProbe": { "exec": { "command": ["pg_isready", "-h/tmp"] }, "periodSeconds": 3, "timeoutSeconds": 30 },
            "disks": [{ "name": "data", "mountPath": "/data", "emptyDisk": { "size": "1Gi" } }],
            "guest": {
                "rootDisk": { "image": IMAGE },
                "command": ["sh", "-c", START_SCRIPT],
                "ports": [{ "name": "sql", "port": 5432 }],
            },
        });
        json_patch::merge(&mut spec, &spec_overrides);
        let vm = sandbox.create_vm(vm_name, spec).await;
        let spec =
            json!({ "selector": { "vm.neon.tech/name": vm_name }, "ports": [{ "port": 5432, "targetPort": "sql" }] });
        let service: Service = sandbox.create_object(json!({ "metadata": { "name": vm_name }, "spec": spec })).await;
        let env = json!([{ "name": "PGHOST", "value": service.spec.unwrap().cluster_ip }]);
        let client_pod_name = format!("client-{vm_name}");
        let container = json!({ "image": IMAGE, "command": ["sleep", "1h"], "env": env });
        create_ready_pod(sandbox, &client_pod_name, container, json!([])).await;
        vm.wait_for_ready().await;

        let database = Self { vm, pods: sandbox.get_api(), client_pod_name };
        let is_reachable = async || database.run_in_client("pg_isready").await.success.then_some(());
        wait_until("the Service to route to the guest", is_reachable).await;
        database.run_in_client("pgbench -i -q").await.unwrap_stdout();
        database
    }

    pub async fn run_in_client(&self, script: &str) -> Output {
        exec_in_container(&self.pods, &self.client_pod_name, &self.client_pod_name, &["sh", "-c", script]).await
    }
}
