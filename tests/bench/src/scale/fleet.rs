//! Creates the simulated VMs, and waits for their pods and their readiness.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use bellows_shared::vm::VirtualMachine;
use bellows_tests::Sandbox;
use futures::{StreamExt, stream};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::nodes::{Kubelet, Nodes, SCHEDULER_NAME};
use super::runners::PORT;
use super::shadow_kind::{Recording, ShadowKind};

pub const CLIENT_COUNT: usize = 16;
const VM_NAME_PREFIX: &str = "simulated-";
/// The timeout for every wait. It expires only in a failing run.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Fleet<'a> {
    sandbox: &'a Sandbox,
    nodes: Nodes,
    vm_spec: Value,
    last_name_index: Cell<usize>,
    vm_count: Cell<usize>,
    ready_count: watch::Receiver<usize>,
    _counter_task: JoinSet<()>,
}

/// The client that writes a VM's objects.
#[derive(Clone, Copy)]
pub enum Creator<'a> {
    Bellows,
    BareClient(&'a ShadowKind, &'a Recording),
}

pub fn build_spec() -> Value {
    let guest = json!({ "cpus": { "max": 2 }, "memorySlots": { "max": 4 } });
    json!({ "schedulerName": SCHEDULER_NAME, "qmp": PORT, "guest": guest })
}

pub async fn run_with_timeout<T>(description: &str, future: impl Future<Output = T>) -> T {
    timeout(WAIT_TIMEOUT, future)
        .await
        .unwrap_or_else(|_| panic!("timed out after {WAIT_TIMEOUT:?} waiting for {description}"))
}

pub async fn wait_for_count(description: &str, mut count_receiver: watch::Receiver<usize>, expected_count: usize) {
    run_with_timeout(
        &format!("{expected_count} {description}"),
        count_receiver.wait_for(|count| *count >= expected_count),
    )
    .await
    .unwrap();
}

impl<'a> Fleet<'a> {
    pub async fn with_capacity(sandbox: &'a Sandbox, vm_count: usize) -> Self {
        let ((ready_count_sender, ready_count), mut counter_task) = (watch::channel(0), JoinSet::new());
        counter_task.spawn(count_ready_vms(sandbox.get_api(), ready_count_sender));
        let nodes = Nodes::start(sandbox, vm_count).await;
        Self {
            sandbox,
            nodes,
            vm_spec: build_spec(),
            last_name_index: Cell::new(0),
            vm_count: Cell::new(0),
            ready_count,
            _counter_task: counter_task,
        }
    }

    /// Sets `spec.disks` of every VM that is created with [`Creator::Bellows`].
    pub fn with_disks(mut self, disks: Value) -> Self {
        self.vm_spec["disks"] = disks;
        self
    }

    /// Enables autoscaling for every VM that is created with [`Creator::Bellows`].
    pub fn with_autoscaling(mut self) -> Self {
        self.vm_spec["autoscaling"] = json!({});
        self
    }

    pub fn get_kubelet(&self) -> &Kubelet {
        &self.nodes.kubelet
    }

    pub fn get_vm_count(&self) -> usize {
        self.vm_count.get()
    }

    pub fn get_last_vm_name(&self) -> String {
        format!("{VM_NAME_PREFIX}{:05}", self.last_name_index.get())
    }

    /// Creates `batch_size` VMs, and returns the time until a watch has delivered a pod for each. The pods stay pending
    /// until [`Self::run_pods`].
    pub async fn create_vms(&self, creator: Creator<'_>, batch_size: usize) -> Duration {
        self.get_kubelet().is_scheduling_enabled.send_replace(false);
        let (start_time, pod_count) = (Instant::now(), self.get_kubelet().observed_pod_count.subscribe());
        let expected_count = *pod_count.borrow() + batch_size;
        let creation_future = stream::iter(0..batch_size).for_each_concurrent(CLIENT_COUNT, async |_| {
            self.last_name_index.update(|last_name_index| last_name_index + 1);
            let vm_name = self.get_last_vm_name();
            match creator {
                Creator::Bellows => {
                    self.vm_count.update(|vm_count| vm_count + 1);
                    self.sandbox.create_vm(&vm_name, self.vm_spec.clone()).await;
                }
                Creator::BareClient(shadow_kind, recording) => shadow_kind.replay_writes(recording, &vm_name).await,
            }
        });
        let pod_wait_future = async {
            wait_for_count("pods", pod_count, expected_count).await;
            start_time.elapsed()
        };
        tokio::join!(creation_future, pod_wait_future).1
    }

    /// Enables scheduling, and waits until every VM is ready.
    pub async fn run_pods(&self) {
        self.get_kubelet().is_scheduling_enabled.send_replace(true);
        wait_for_count("ready VMs", self.ready_count.clone(), self.get_vm_count()).await;
    }
}

async fn count_ready_vms(vms: Api<VirtualMachine>, ready_count_sender: watch::Sender<usize>) {
    let (mut vm_events, mut ready_vm_names) =
        (watcher(vms, Config::default()).default_backoff().applied_objects().boxed(), HashSet::new());
    while let Some(event) = vm_events.next().await {
        let Ok(vm) = event else { continue };
        if vm.name_any().starts_with(VM_NAME_PREFIX)
            && vm.status.as_ref().is_some_and(|status| status.ready == Some(true))
        {
            ready_vm_names.insert(vm.name_any());
            ready_count_sender.send_replace(ready_vm_names.len());
        }
    }
}
