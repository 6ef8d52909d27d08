//! A temporary VM that connects to the API server's Service, by its address and by its DNS name.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::agent::TOOLS_DIRECTORY;
use bellows_shared::vm::{VirtualMachine, VirtualMachineStatus};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::Cluster;
use crate::manifests::validator::API_VERSION;
use crate::progress::format_progress;
use crate::wait::{Deadline, WaitState};

const NODE_COMPONENT_SELECTOR: &str = "app.kubernetes.io/name=bellows,app.kubernetes.io/component=node";
const SERVICE_NAME: &str = "kubernetes.default.svc";
const SERVICE_FAILURE_EXIT_CODE: i32 = 10;
const DNS_FAILURE_EXIT_CODE: i32 = 11;

pub struct ProbeVm<'a> {
    cluster: &'a Cluster,
    manifest: VirtualMachine,
    service_address: String,
}

impl<'a> ProbeVm<'a> {
    pub async fn prepare(cluster: &'a Cluster, image: Option<&str>) -> Result<Self> {
        let image = match image {
            Some(image) => image.into(),
            None => find_runner_image(cluster).await.context("cannot find the runner image; set --image")?,
        };
        let service = Api::<Service>::namespaced(cluster.client.clone(), "default").get("kubernetes").await;
        let service = service.context("cannot read the Service default/kubernetes")?;
        let service_address =
            service.spec.and_then(|spec| spec.cluster_ip).context("the Service default/kubernetes has no clusterIP")?;
        // The programs are those of the tools disk, so the image needs none.
        let script = format!(
            "can_connect() {{ {TOOLS_DIRECTORY}/applets/nc -w 10 \"$1\" 443 </dev/null; }}
            can_connect \"$1\" || exit {SERVICE_FAILURE_EXIT_CODE}
            can_connect {SERVICE_NAME} || exit {DNS_FAILURE_EXIT_CODE}"
        );
        let guest = json!({
            "rootDisk": { "image": image },
            "command": [format!("{TOOLS_DIRECTORY}/applets/sh"), "-c", script, "probe", service_address],
            "memorySlotSize": "256Mi",
        });
        let manifest = serde_json::from_value(json!({
            "apiVersion": API_VERSION,
            "kind": "VirtualMachine",
            "metadata": { "generateName": "doctor-" },
            "spec": { "runStrategy": "Once", "enableSSH": false, "guest": guest },
        }))?;
        Ok(Self { cluster, manifest, service_address })
    }

    /// Sends a dry-run request, and checks that the response has the webhook's defaults.
    pub async fn check_webhook(&self) -> Result<String> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let vm = self.cluster.get_api().create(&params, &self.manifest).await.context(
            "the API server rejected a VM; if it cannot call the webhook, check firewalls and the chart values \
             webhook.port and webhook.hostNetwork",
        )?;
        ensure!(
            vm.spec != self.manifest.spec,
            "the API server did not call the webhook; check the MutatingWebhookConfiguration bellows"
        );
        Ok("the API server calls it".into())
    }

    /// Deletes the VM afterwards, also on SIGINT.
    pub async fn check_network(&self, timeout: Duration) -> Result<String> {
        let vms = self.cluster.get_api();
        let vm = vms.create(&PostParams::default(), &self.manifest).await.context("cannot create the VM")?;
        let check_exit = |_: &_, status: &VirtualMachineStatus| self.check_exit(status);
        let result = tokio::select! {
            result = Deadline::from_timeout(timeout).wait_for_vm_status(self.cluster, &vm, check_exit) => result,
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted by SIGINT")),
        };
        vms.delete(&vm.name_any(), &Default::default())
            .await
            .with_context(|| format!("cannot delete {}", vm.name_any()))?;
        result.map(|_| format!("it booted, resolved {SERVICE_NAME} and connected to it"))
    }

    fn check_exit(&self, status: &VirtualMachineStatus) -> Result<WaitState> {
        let Some(exit) = &status.last_exit else { return Ok(WaitState::Waiting(format_progress(status))) };
        match exit.exit_code {
            _ if !exit.failed => Ok(WaitState::Done),
            Some(SERVICE_FAILURE_EXIT_CODE) => bail!(
                "the guest cannot connect to the Service address {}; check the namespace's NetworkPolicies, and set \
                 socketLB.hostNamespaceOnly=true if Cilium replaces kube-proxy",
                self.service_address
            ),
            Some(DNS_FAILURE_EXIT_CODE) => bail!(
                "the guest cannot resolve {SERVICE_NAME}; check the cluster's DNS, and that NetworkPolicies allow port 53"
            ),
            _ => bail!("{}: {}", exit.reason, exit.message),
        }
    }
}

async fn find_runner_image(cluster: &Cluster) -> Result<String> {
    let params = ListParams::default().labels(NODE_COMPONENT_SELECTOR);
    let daemon_sets = Api::<DaemonSet>::all(cluster.client.clone()).list(&params).await?;
    let image = daemon_sets.into_iter().find_map(|daemon_set| daemon_set.spec?.template.spec?.containers.pop()?.image);
    image.with_context(|| format!("no DaemonSet has the labels {NODE_COMPONENT_SELECTOR}"))
}
