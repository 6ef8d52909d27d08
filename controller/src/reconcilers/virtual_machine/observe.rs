//! Collects the planner's input from the cache. An object whose absence would trigger an action is read from the API
//! server.

use anyhow::{Context as _, Result};
use bellows_shared::names::HELPER_FOR_LABEL;
use bellows_shared::vm::VirtualMachine;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use crate::cache::{Key, VmEntry};
use crate::context::Context;
use crate::model::{Observed, RunnerPod};
use crate::reconcilers::virtual_machine::log_tail::{LogTailCache, read_log_tail};
use crate::reconcilers::virtual_machine::planner;
use crate::runner_client;

pub async fn observe_vm(context: &Context, entry: &VmEntry, log_tail_cache: &mut LogTailCache) -> Result<Observed> {
    // Read before the objects, so that a timeout that has expired at `now` had expired before they were read.
    let now = Timestamp::now();
    let Key { namespace, name: vm_name } = &entry.key;
    let mut observed = context.cache.observe_vm(entry);

    if observed.needs_live_vm_read()
        && let Some(vm) = context
            .get_api::<VirtualMachine>(namespace)
            .get_opt(vm_name)
            .await
            .with_context(|| format!("cannot get VirtualMachine {vm_name}"))?
    {
        entry.lock_objects().vms.insert(vm);
        observed = context.cache.observe_vm(entry);
    }
    if let Some(pod_name) = observed.find_pod_missing_from_cache()
        && let Some(pod) = context
            .get_api::<Pod>(namespace)
            .get_opt(pod_name)
            .await
            .with_context(|| format!("cannot get pod {pod_name}"))?
        && let Some(pod) = RunnerPod::from_pod(pod)
    {
        entry.lock_objects().pods.insert(pod);
        observed = context.cache.observe_vm(entry);
    }
    for pod_name in planner::list_uncached_attachments(&observed) {
        let pod = context
            .get_api::<Pod>(namespace)
            .get_opt(&pod_name)
            .await
            .with_context(|| format!("cannot get attachment pod {pod_name}"))?;
        // The watch of helper pods would never remove a pod that it does not select.
        let is_own_helper = |pod: &RunnerPod| pod.labels.get(HELPER_FOR_LABEL) == Some(&entry.key.name);
        if let Some(pod) = pod.and_then(RunnerPod::from_pod).filter(is_own_helper) {
            entry.lock_objects().helpers.insert(pod);
            observed = context.cache.observe_vm(entry);
        }
    }
    for node_name in observed.list_possibly_fenced_nodes() {
        let node_state = context.node_reader.read_state(&context.client, &node_name).await?;
        observed.nodes.insert(node_name, node_state);
    }
    if let Some(target) = observed.find_unconfirmed_target() {
        observed.target_has_guest = Box::pin(runner_client::query_runner_state(context, target))
            .await
            .map(|state| !state.is_awaiting_migration);
    }
    if let Some(pod) =
        observed.get_pod_name().and_then(|name| observed.find_pod(name)).filter(|pod| pod.has_unrequested_exit())
    {
        let read_request = Box::pin(read_log_tail(context.get_api(namespace), &pod.name));
        observed.log_tail = log_tail_cache.get_or_read_log_tail(&pod.uid, read_request).await;
    } else {
        *log_tail_cache = LogTailCache::default();
    }
    observed.is_migration_admitted = context.migration_scheduler.is_admitted(&entry.key);
    Ok(Observed { now, seed: fastrand::u64(..), are_pods_resizable: context.are_pods_resizable, ..observed })
}
