//! Builds the `PodSpec` of a runner pod.

use bellows_protocol::{handover, pod};
use bellows_shared::names::{GUEST_READY_CONDITION, NODE_AGENT_RESOURCE, RUNNER_CONTAINER};
use bellows_shared::quantity::Quantity;
use bellows_shared::run_config::RunConfig;
use bellows_shared::runner_pod::list_extra_capabilities;
use bellows_shared::vm::{Protocol, RootDisk, VirtualMachineSpec};
use k8s_openapi::api::core::v1::{
    Container, ContainerPort, ExecAction, Lifecycle, LifecycleHandler, LocalObjectReference, PodReadinessGate, PodSpec,
    Probe, ResourceRequirements, SecurityContext,
};

use super::images;
use crate::pods::container::{EPHEMERAL_STORAGE, request_devices, to_non_empty_vec};
use crate::pods::security::{RUNNER_CAPABILITIES, build_security_context};
use crate::pods::{placement, volumes};

/// Ephemeral storage for logs, a kernel, the disk images that the runner generates and the metadata of overlays.
const STORAGE_MARGIN_BYTES: u64 = 384 << 20;
/// Ephemeral storage requested in addition to the disk sizes that the VM declares.
const BASE_STORAGE_REQUEST_BYTES: u64 = 50 << 20;
/// Added to the timeout of a probe that the runner executes, for the start of its process.
const PROBE_STARTUP_SECONDS: i32 = 2;

#[derive(Clone, Debug, Default)]
pub struct RunnerImage {
    pub image: String,
    pub pull_policy: String,
    /// The names of Secrets in each pod's namespace.
    pub pull_secrets: Vec<String>,
}

impl RunnerImage {
    pub fn add_pull_secrets(&self, pod_spec: &mut PodSpec) {
        for secret_name in &self.pull_secrets {
            let references = pod_spec.image_pull_secrets.get_or_insert_default();
            if references.iter().all(|reference| reference.name != *secret_name) {
                references.push(LocalObjectReference { name: secret_name.clone() });
            }
        }
    }
}

/// `resources` are those of the runner container. Ephemeral storage is added unless they already limit it.
pub(super) fn build_pod_spec(
    run_config: &RunConfig,
    runner_image: &RunnerImage,
    resources: ResourceRequirements,
) -> PodSpec {
    let spec = &run_config.spec;
    let (volumes, mounts) = volumes::build_runner_volumes(run_config).into_iter().unzip();
    let disk_helper_wait_action =
        ExecAction { command: Some(vec![handover::HELPER_SOURCE_PATH.into(), "--wait".into()]) };
    let guest = &spec.guest;
    let extra_capabilities = list_extra_capabilities(spec).map(|(_, capability)| capability);
    let mut runner_container = Container {
        name: RUNNER_CONTAINER.into(),
        image: Some(spec.runner_image.clone().unwrap_or_else(|| runner_image.image.clone())),
        image_pull_policy: Some(runner_image.pull_policy.clone()),
        command: Some(vec![pod::RUNNER_BINARY.into()]),
        env: Some(vec![run_config.to_env()]),
        ports: Some(build_container_ports(spec)),
        resources: Some(add_ephemeral_storage(resources, run_config)),
        readiness_probe: spec.readiness_probe.as_deref().cloned().map(|probe| convert_probe(probe, spec)),
        // Kubelet starts containers in order and waits for this hook, so the disk helper exists before any image
        // container starts.
        lifecycle: Some(Lifecycle {
            post_start: Some(LifecycleHandler { exec: Some(disk_helper_wait_action), ..Default::default() }),
            ..Default::default()
        }),
        security_context: Some(SecurityContext {
            run_as_user: Some(0),
            run_as_group: Some(0),
            ..build_security_context(&Vec::from_iter(RUNNER_CAPABILITIES.into_iter().chain(extra_capabilities)))
        }),
        volume_mounts: Some(mounts),
        ..Default::default()
    };
    request_devices(
        &mut runner_container,
        guest.host_devices.iter().map(|device| &*device.device_name).chain([NODE_AGENT_RESOURCE]),
    );
    let mut pod_spec = PodSpec {
        containers: [runner_container].into_iter().chain(images::build_image_containers(spec)).collect(),
        init_containers: to_non_empty_vec(&spec.extra_init_containers),
        volumes: Some(volumes),
        readiness_gates: Some(vec![PodReadinessGate { condition_type: GUEST_READY_CONDITION.into() }]),

        termination_grace_period_seconds: Some(spec.termination_grace_period_seconds),

        service_account_name: spec.service_account_name.clone(),
        enable_service_links: Some(spec.service_links.unwrap_or(false)),
        image_pull_secrets: to_non_empty_vec(&spec.image_pull_secrets),
        ..bellows_shared::runner_pod::build_base_spec()
    };
    runner_image.add_pull_secrets(&mut pod_spec);
    run_config.pvcs.iter().for_each(|(disk_name, pvc)| volumes::add_pvc(&mut pod_spec, disk_name, pvc));
    placement::reset_placement(pod_spec, run_config)
}

fn build_container_ports(spec: &VirtualMachineSpec) -> Vec<ContainerPort> {
    let build_port = |name: Option<&str>, container_port, protocol| ContainerPort {
        name: name.map(Into::into),
        container_port,
        protocol: Some(if protocol == Protocol::Udp { "UDP" } else { "TCP" }.into()),
        ..Default::default()
    };
    // A container port is only informational, and cannot be a range.
    let single_ports = spec.guest.ports.iter().filter(|port| port.end_port.is_none());
    let guest_ports = single_ports.map(|port| build_port(port.name.as_deref(), port.port, port.protocol));
    let metrics_port = spec.enable_network_monitoring.then(|| build_port(None, spec.runner_port, Protocol::Tcp));
    [build_port(Some("qmp"), spec.qmp, Protocol::Tcp)].into_iter().chain(guest_ports).chain(metrics_port).collect()
}

/// Wraps an exec probe's command so that it runs in the guest. Network probes are unchanged: the runner forwards their
/// ports. If the guest can hibernate, the runner executes every kind of probe.
fn convert_probe(mut probe: Probe, spec: &VirtualMachineSpec) -> Probe {
    if spec.hibernation.is_some() {
        let exec = Some(ExecAction { command: Some(vec![pod::RUNNER_BINARY.into(), "probe".into()]) });
        let timeout_seconds = Some(probe.timeout_seconds.unwrap_or(1).max(1) + PROBE_STARTUP_SECONDS);
        return Probe { exec, timeout_seconds, http_get: None, tcp_socket: None, ..probe };
    }
    let timeout_seconds = probe.timeout_seconds.unwrap_or(1).max(1).to_string();
    if let Some(command) = probe.exec.as_mut().and_then(|exec| exec.command.as_mut()) {
        // Kubelet expands `$(NAME)` here, and turns `$$` back into `$`.
        let arguments = command.iter().map(|argument| argument.replace('$', "$$"));
        *command = [pod::RUNNER_BINARY, "exec", "--timeout", &timeout_seconds, "--"]
            .map(Into::into)
            .into_iter()
            .chain(arguments)
            .collect();
    }
    probe
}

/// Requests the declared sizes of the VM's local disks, because kubelet first evicts pods that exceed their request.
/// Limits the pod to the total capacity of its local disks. The memory of a guest that can hibernate is added to both.
pub(super) fn add_ephemeral_storage(
    mut resources: ResourceRequirements,
    run_config: &RunConfig,
) -> ResourceRequirements {
    let spec = &run_config.spec;
    let root_size_bytes =
        spec.guest.root_disk.as_ref().filter(|root_disk| root_disk.image.is_some()).map(RootDisk::get_size_bytes);
    let empty_disk_sizes = spec.disks.iter().filter_map(|disk| Some(disk.empty_disk.as_ref()?.size));
    let empty_disk_sizes = empty_disk_sizes.chain(spec.guest.get_swap().map(|swap| swap.size));
    let empty_disk_bytes = empty_disk_sizes.filter_map(Quantity::to_units).fold(0, u64::saturating_add);

    let memory_range = spec.hibernation.map(|_| run_config.size.memory);
    let declared_bytes = empty_disk_bytes.saturating_add(root_size_bytes.flatten().unwrap_or(0));
    let declared_bytes = declared_bytes.saturating_add(memory_range.map_or(0, |memory| memory.used.0));
    let allocation_ratio = run_config.pod_sizing.storage_allocation_ratio.unwrap_or(1).into();
    let request =
        Quantity::from_bytes(BASE_STORAGE_REQUEST_BYTES.saturating_add(declared_bytes.div_ceil(allocation_ratio)));

    let overlay_disks = spec.disks.iter().filter(|disk| disk.container_disk.is_some() && !disk.read_only);
    let overlay_sizes = overlay_disks.map(|_| None).chain(root_size_bytes);
    let capacity_bytes = overlay_sizes.map(pod::compute_overlay_limit).fold(empty_disk_bytes, u64::saturating_add);
    // A saved state has a header for each page.
    let capacity_bytes = capacity_bytes.saturating_add(memory_range.map_or(0, |memory| memory.max.0 / 64 * 65));
    let limit = Quantity::from_bytes(capacity_bytes.saturating_add(capacity_bytes / 1024 + STORAGE_MARGIN_BYTES));

    let (limits, requests) = (resources.limits.get_or_insert_default(), resources.requests.get_or_insert_default());
    // A user-defined limit is kept, along with its request. The computed limit must not be below a user-defined
    // request.
    if !limits.contains_key(EPHEMERAL_STORAGE) {
        let request = requests.entry(EPHEMERAL_STORAGE.into()).or_insert(request.into());
        let limit = request.0.parse().map_or(limit, |request: Quantity| request.max(limit));
        limits.insert(EPHEMERAL_STORAGE.into(), limit.into());
    }
    resources
}
