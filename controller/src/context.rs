//! The state shared by all reconcilers.

use std::sync::Arc;

use anyhow::Result;
use bellows_certs::Authority;
use bellows_shared::names::PROTOCOL_LABEL;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{LimitRange, Pod};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;

use crate::cache::Cache;
use crate::kubernetes::errors::is_limit_range_violation;
use crate::kubernetes::events::EventPublisher;
use crate::kubernetes::patch::build_post_params;
use crate::model::fencing::has_stopped;
use crate::model::{NodeState, RunnerPod};
use crate::pods::limit_range::fit_helper_containers;
use crate::pods::runner::RunnerImage;
use crate::pods::security::set_selinux_level;
use crate::runtime::leader_election::Leadership;
use crate::runtime::metrics::Metrics;
use crate::services::ipam::AddressAllocator;
use crate::services::migration_scheduler::MigrationScheduler;
use crate::services::node_reader::NodeReader;
use crate::services::vm_secrets::VmSecrets;

pub struct Context {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub authority: watch::Receiver<Arc<Authority>>,
    pub runner_image: RunnerImage,
    pub are_pods_resizable: bool,
    /// False if the platform assigns each namespace an SELinux level itself.
    pub assigns_selinux_levels: bool,
    pub leadership: Leadership,
    pub metrics: Arc<Metrics>,
    pub events: EventPublisher,
    pub ipam: Arc<AddressAllocator>,
    pub secrets: VmSecrets,
    pub node_reader: NodeReader,
    pub migration_scheduler: MigrationScheduler,
}

impl Context {
    /// Returns a client for the kind `K` in `namespace`.
    pub fn get_api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Creates a runner pod or a helper pod. LimitRanges are read only after one has rejected the pod, so other
    /// namespaces cause no extra request.
    pub async fn create_pod(&self, namespace: &str, mut pod: Pod) -> kube::Result<Pod> {
        let pods = self.get_api(namespace);
        if self.assigns_selinux_levels {
            set_selinux_level(pod.spec.get_or_insert_default(), namespace);
        }
        match pods.create(&build_post_params(), &pod).await {
            Err(kube::Error::Api(status)) if is_limit_range_violation(&status) => {
                let limit_ranges = self.get_api::<LimitRange>(namespace).list(&Default::default()).await?;
                let is_helper_pod = !pod.labels().contains_key(PROTOCOL_LABEL);
                fit_helper_containers(pod.spec.get_or_insert_default(), is_helper_pod, &limit_ranges.items);
                pods.create(&build_post_params(), &pod).await
            }
            result => result,
        }
    }

    /// Returns true if `pod` has provably stopped. Its node is read from the API server unless it is cached as ready.
    pub async fn has_pod_stopped(&self, pod: &RunnerPod) -> Result<bool> {
        let node_state = match &pod.node_name {
            Some(node_name) if self.cache.get_node(node_name) != Some(NodeState::Ready) => {
                self.node_reader.read_state(&self.client, node_name).await?
            }
            _ => NodeState::Ready,
        };
        Ok(has_stopped(pod, Some(node_state)))
    }
}
