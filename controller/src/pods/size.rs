//! The runner container's requests and limits for a guest of a given size.

use bellows_shared::config::VirtualMachineConfigSpec;
use bellows_shared::quantity::Quantity;
use bellows_shared::run_config::{PodSizing, RunConfig};
use bellows_shared::size::{ByteSize, MilliCpu, Size};
use bellows_shared::vm::{Overcommit, VirtualMachineSpec};
use k8s_openapi::api::core::v1::ResourceRequirements;

use crate::model::PodSize;

/// The smallest CPU quota that Linux enforces.
const MIN_CPU_QUOTA: MilliCpu = MilliCpu(10);
/// The requests of a runner whose guest is hibernated.
const HIBERNATED_CPU_REQUEST: MilliCpu = MilliCpu(2);
const HIBERNATED_MEMORY_REQUEST: ByteSize = ByteSize::from_mib(16);

pub fn build_pod_sizing(
    config: &VirtualMachineConfigSpec,
    are_pods_resizable: bool,
    spec: &VirtualMachineSpec,
    size: &Size,
) -> PodSizing {
    PodSizing {
        resize_in_place: config.resize_pods && are_pods_resizable,
        cpu_allocation_ratio: config.cpu_allocation_ratio.unsigned_abs().max(1),
        storage_allocation_ratio: Some(config.storage_allocation_ratio.unsigned_abs().max(1)),
        memory_overhead: config.compute_memory_overhead(spec, size),
    }
}

/// Returns the runner container's initial resources: `size`, plus the entries of `spec.podResources`.
pub fn build_resources(run_config: &RunConfig, size: PodSize) -> ResourceRequirements {
    let mut resources = ResourceRequirements::from(size);
    if let Some(fixed_resources) = &run_config.spec.pod_resources {
        for (resource_list, entries) in
            [(&mut resources.requests, &fixed_resources.requests), (&mut resources.limits, &fixed_resources.limits)]
        {
            resource_list
                .get_or_insert_default()
                .extend(entries.iter().map(|(name, &amount)| (name.clone(), amount.into())));
        }
    }
    resources
}

/// Returns the size that a pod is created with. A guest boots with whole CPUs; a fractional quota is applied
/// afterwards.
pub fn compute_initial_size(run_config: &RunConfig) -> PodSize {
    let Size { cpus, memory } = run_config.size;
    let (cpus, memory) =
        if run_config.pod_sizing.resize_in_place { (cpus.used, memory.used) } else { (cpus.max, memory.max) };
    let size =
        compute_pod_size(run_config, run_config.spec.overcommit, cpus, MilliCpu::from_cpus(cpus.to_vcpus()), memory);
    let is_resizable = run_config.size.cpus.min != run_config.size.cpus.max
        || run_config.size.memory.min != run_config.size.memory.max;
    if run_config.spec.guest.has_dedicated_cpus() {
        to_guaranteed_size(size)
    } else if run_config.pod_sizing.resize_in_place && is_resizable {
        to_burstable_size(run_config, size)
    } else {
        size
    }
}

/// Adjusts `size` so that the pod keeps `qos_class`, which a resize must not change.
pub fn preserve_qos_class(run_config: &RunConfig, qos_class: Option<&str>, size: PodSize) -> PodSize {
    match qos_class {
        _ if !run_config.pod_sizing.resize_in_place => size,
        Some("Guaranteed") => to_guaranteed_size(size),
        _ => to_burstable_size(run_config, size),
    }
}

fn to_guaranteed_size(size: PodSize) -> PodSize {
    PodSize { cpu_request: size.cpu_limit, memory_request: size.memory_limit, ..size }
}

/// Lowers the memory request by 1 MiB, or else the CPU request by 1m, if both would equal their limits. An image
/// container already makes a pod Burstable.
fn to_burstable_size(run_config: &RunConfig, size: PodSize) -> PodSize {
    let (spec, guest) = (&run_config.spec, &run_config.spec.guest);
    let has_image_container = guest.root_disk.as_ref().is_some_and(|root_disk| root_disk.image.is_some())
        || guest.kernel_image.is_some()
        || spec.disks.iter().any(|disk| disk.container_disk.is_some());
    let is_fixed = |resource| {
        spec.pod_resources.as_ref().is_some_and(|fixed_resources| fixed_resources.requests.contains_key(resource))
    };
    if has_image_container || size != to_guaranteed_size(size) {
        size
    } else if !is_fixed("memory") {
        PodSize { memory_request: ByteSize(size.memory_request.0.saturating_sub(ByteSize::from_mib(1).0)), ..size }
    } else if !is_fixed("cpu") {
        PodSize { cpu_request: MilliCpu(size.cpu_request.0.saturating_sub(1)), ..size }
    } else {
        size
    }
}

/// `cpus` determines the CPU request and `cpu_quota` the CPU limit. The memory limit covers the guest's maximum memory,
/// because kubelet does not lower a limit below the usage, which includes page cache. Entries of `podResources` are
/// preserved, and the other values are adjusted so that no request exceeds its limit.
pub fn compute_pod_size(
    run_config: &RunConfig,
    overcommit: Option<Overcommit>,
    cpus: MilliCpu,
    cpu_quota: MilliCpu,
    memory: ByteSize,
) -> PodSize {
    let PodSizing { cpu_allocation_ratio, memory_overhead, .. } = run_config.pod_sizing;
    let overcommit = overcommit.unwrap_or_default();
    let cpu_request = divide_by_overcommit(cpus.0.into(), overcommit.cpu).div_ceil(cpu_allocation_ratio.into());
    let cpu_request = MilliCpu(cpu_request.try_into().unwrap_or(u32::MAX));
    let memory_request = divide_by_overcommit(memory.0.saturating_add(memory_overhead.0), overcommit.memory);
    let memory_request = ByteSize(memory_request.min(1 << 62).next_multiple_of(ByteSize::from_mib(1).0));
    let memory_limit = ByteSize(run_config.size.memory.max.0.saturating_add(memory_overhead.0));

    let (cpu_request, cpu_limit) = apply_fixed_resources(run_config, "cpu", cpu_request, cpu_quota.max(MIN_CPU_QUOTA));
    let (memory_request, memory_limit) = apply_fixed_resources(run_config, "memory", memory_request, memory_limit);
    PodSize { cpu_request, cpu_limit, memory_request, memory_limit }
}

/// Lowers the requests of `size` for a hibernated guest. The limits stay, so that the guest can wake without a resize.
pub fn compute_hibernated_size(run_config: &RunConfig, size: PodSize) -> PodSize {
    PodSize {
        cpu_request: apply_fixed_resources(run_config, "cpu", HIBERNATED_CPU_REQUEST, size.cpu_limit).0,
        memory_request: apply_fixed_resources(run_config, "memory", HIBERNATED_MEMORY_REQUEST, size.memory_limit).0,
        ..size
    }
}

/// Returns true if the pod's CPU limit tracks `cpus.use`, and can therefore enforce a fractional value.
pub fn is_quota_scaled(run_config: &RunConfig) -> bool {
    run_config.pod_sizing.resize_in_place
        && run_config
            .spec
            .pod_resources
            .as_ref()
            .is_none_or(|fixed_resources| !fixed_resources.limits.contains_key("cpu"))
}

fn divide_by_overcommit(amount: u64, overcommit_factor: Option<Quantity>) -> u64 {
    let factor_millis = overcommit_factor
        .and_then(Quantity::to_millis)
        .filter(|&overcommit_factor| overcommit_factor > 0)
        .unwrap_or(1000);
    (u128::from(amount) * 1000).div_ceil(factor_millis.into()).try_into().unwrap_or(u64::MAX)
}

fn apply_fixed_resources<T: Copy + Ord + TryFrom<Quantity>>(
    run_config: &RunConfig,
    resource_name: &str,
    request: T,
    limit: T,
) -> (T, T) {
    let Some(fixed_resources) = &run_config.spec.pod_resources else { return (request.min(limit), limit) };
    let [fixed_request, fixed_limit] = [&fixed_resources.requests, &fixed_resources.limits]
        .map(|resource_list| resource_list.get(resource_name).and_then(|&value| T::try_from(value).ok()));
    let limit = fixed_limit.unwrap_or(fixed_request.map_or(limit, |request| request.max(limit)));
    (fixed_request.unwrap_or(request.min(limit)), limit)
}
