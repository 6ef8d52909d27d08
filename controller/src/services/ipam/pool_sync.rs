//! Serves a batch of requests with one list of the IPPools and at most one write to each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bellows_shared::ip_pool::IpPool;
use bellows_shared::vm::VirtualMachine;
use futures::{StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};

use super::allocation_table::{AllocationTable, AssignedAddress};
use super::ranges::Ranges;
use crate::cache::{Cache, Key};
use crate::kubernetes::patch::build_post_params;
use crate::runtime::leader_election::Leadership;

const MAX_CONCURRENT_CONFIRMATIONS: usize = 16;

/// The dependencies of [`sync_pools`].
pub struct PoolClient {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub leadership: Leadership,
}

pub enum SyncOutcome {
    /// The NetworkAttachmentDefinition is missing or invalid. The string describes how.
    NoRanges(String),
    Synced {
        assigned_addresses: HashMap<Key, AssignedAddress>,
        /// True if an allocation was kept because the API server did not confirm that it is unused.
        has_unconfirmed_releases: bool,
    },
}

/// `definition_name` is the `namespace/name` of the NetworkAttachmentDefinition that has the address ranges.
pub async fn sync_pools(pool_client: &PoolClient, definition_name: &str, requesters: &[Key]) -> Result<SyncOutcome> {
    let (namespace, name) = definition_name.split_once('/').with_context(|| {
        format!("overlayNetwork.ipam must have the form namespace/name, but is {definition_name:?}")
    })?;
    let kind = GroupVersionKind::gvk("k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition");
    let api_resource = ApiResource::from_gvk_with_plural(&kind, "network-attachment-definitions");
    let definition_api = Api::<DynamicObject>::namespaced_with(pool_client.client.clone(), namespace, &api_resource);
    let attachment_definition = match definition_api.get(name).await {
        // Without Multus the kind is unknown, and that 404 response has no `reason`.
        Err(kube::Error::Api(status)) if status.code == 404 => {
            return Ok(SyncOutcome::NoRanges("does not exist".into()));
        }
        attachment_definition => attachment_definition?,
    };
    let ranges = match Ranges::parse(attachment_definition.data["spec"]["config"].as_str().unwrap_or_default()) {
        Ok(ranges) => ranges,
        Err(error) => return Ok(SyncOutcome::NoRanges(format!("has an invalid spec.config: {error:#}"))),
    };

    let pool_api = Api::<IpPool>::namespaced(pool_client.client.clone(), namespace);
    let mut table = AllocationTable::new(&ranges, pool_api.list(&ListParams::default()).await?.items);
    let address_users = pool_client.cache.list_overlay_users();
    let unused_keys = &table.find_unused_allocations(&address_users) - &requesters.iter().cloned().collect();
    let confirmations = stream::iter(unused_keys.clone()).map(|vm_key| confirm_release(pool_client, vm_key));
    let confirmed_keys: Vec<_> = confirmations.buffer_unordered(MAX_CONCURRENT_CONFIRMATIONS).collect().await;
    let released_keys: HashSet<_> = confirmed_keys.into_iter().flatten().collect();
    table.release_addresses(&released_keys);
    let assigned_addresses = table.assign_addresses(&address_users, requesters);

    let _write_guard = pool_client.leadership.begin_write().await;
    let params = build_post_params();
    for pool in table.into_changed_pools() {
        ensure!(pool_client.leadership.is_held(), "the leader Lease has expired");
        // `replace` and `create` fail with a conflict if the pool was written after the list.
        let write_result = match pool.resource_version() {
            Some(_) => pool_api.replace(&pool.name_any(), &params, &pool).await,
            None => pool_api.create(&params, &pool).await,
        };
        write_result.with_context(|| format!("cannot write IPPool {namespace}/{}", pool.name_any()))?;
    }
    Ok(SyncOutcome::Synced { assigned_addresses, has_unconfirmed_releases: released_keys != unused_keys })
}

/// Returns `vm_key` if a live read shows that the VM needs no address. The cache may be stale.
async fn confirm_release(pool_client: &PoolClient, vm_key: Key) -> Option<Key> {
    let vm = Api::<VirtualMachine>::namespaced(pool_client.client.clone(), &vm_key.namespace)
        .get_opt(&vm_key.name)
        .await
        .ok()?;
    let needs_address = vm.is_some_and(|vm| {
        vm.spec.extra_network.is_some_and(|network| network.enable)
            || vm.status.is_some_and(|status| status.extra_net_ip.is_some())
    });
    (!needs_address).then_some(vm_key)
}
