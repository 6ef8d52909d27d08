use bellows_shared::run_config::PodSizing;
use serde_json::{Value, json};

use super::*;
use crate::pods::size::{build_resources, compute_initial_size};

const MEMORY_OVERHEAD_MIB: u64 = 100;

/// A guest with up to 4 CPUs and 1 to 4 GiB, with its pod and its last report.
struct Fixture {
    run_config: RunConfig,
    pod: RunnerPod,
    report: RunnerReport,
    allocation: PodAllocation,
}

fn build_spec(cpus: Value, memory_gib: u64, overrides: &Value) -> VirtualMachineSpec {
    let mut spec = json!({ "guest": {
        "rootDisk": { "image": "disk" },
        "cpus": { "min": "100m", "max": 4, "use": cpus },
        "memorySlots": { "min": 1, "max": 4, "use": memory_gib },
    } });
    json_patch::merge(&mut spec, overrides);
    serde_json::from_value(spec).unwrap()
}

fn build_pod_size(cpu_request_millis: u32, cpu_limit_millis: u32, memory_mib: u64) -> PodSize {
    PodSize {
        cpu_request: MilliCpu(cpu_request_millis),
        cpu_limit: MilliCpu(cpu_limit_millis),
        memory_request: ByteSize::from_mib(memory_mib),
        memory_limit: ByteSize::from_mib(4096 + MEMORY_OVERHEAD_MIB),
    }
}

fn build_pod_size_for_guest(cpu_count: u32, memory_gib: u64) -> PodSize {
    build_pod_size(cpu_count * 1000, cpu_count * 1000, memory_gib * 1024 + MEMORY_OVERHEAD_MIB)
}

fn build_run_config(spec: VirtualMachineSpec) -> RunConfig {
    RunConfig {
        pod_sizing: PodSizing {
            storage_allocation_ratio: None,
            resize_in_place: true,
            cpu_allocation_ratio: 1,
            memory_overhead: ByteSize::from_mib(MEMORY_OVERHEAD_MIB),
        },
        ..RunConfig::new("n", "vm", "uid", spec).unwrap()
    }
}

impl Fixture {
    fn with_size(cpu_count: u32, memory_gib: u64) -> Self {
        let run_config = build_run_config(build_spec(json!(cpu_count), memory_gib, &json!({})));
        let pod =
            RunnerPod { size: compute_initial_size(&run_config), is_size_allocated: true, ..RunnerPod::default() };
        let report = RunnerReport { is_booted: true, cpu_quota: Some(pod.size.cpu_limit), ..RunnerReport::default() };
        let mut fixture = Self { run_config, pod, report, allocation: PodAllocation::default() };
        fixture.set_guest_size(cpu_count, memory_gib);
        fixture
    }

    fn set_guest_size(&mut self, vcpu_count: u32, memory_gib: u64) {
        let memory = ByteSize::from_gib(memory_gib);
        self.report.vcpu_count = vcpu_count;
        self.report.attempted_vcpus = Some(vcpu_count);
        self.report.memory = memory;
        self.report.requested_memory = memory;
        self.report.attempted_memory = Some(memory);
    }

    fn plan_resize(&self, cpus: Value, memory_gib: u64) -> ScalingPlan {
        plan_scaling(
            ResizeRequest::from_spec(&build_spec(cpus, memory_gib, &json!({})), &self.run_config),
            &self.run_config,
            &self.pod,
            &self.report,
            ResizeHistory::default(),
            Timestamp::UNIX_EPOCH,
        )
    }

    /// Plans with headroom at `now_seconds`, and applies the pod patch without allocating it.
    fn resize_with_headroom(&mut self, cpus: Value, memory_gib: u64, now_seconds: i64) -> ScalingPlan {
        let history = ResizeHistory { failed_resize: None, allocation: self.allocation, allows_headroom: true };
        let (spec, now) = (build_spec(cpus, memory_gib, &json!({})), Timestamp::from_second(now_seconds).unwrap());
        let scaling_plan = plan_scaling(
            ResizeRequest::from_spec(&spec, &self.run_config),
            &self.run_config,
            &self.pod,
            &self.report,
            history,
            now,
        );
        self.allocation = scaling_plan.allocation;
        if let Some(size) = scaling_plan.new_pod_size {
            self.pod = RunnerPod { size, is_size_allocated: false, resize_pending_cause: None, ..self.pod.clone() };
        }
        scaling_plan
    }
}

fn get_desired_size(scaling_plan: &ScalingPlan) -> (u32, u64) {
    (scaling_plan.desired_state.vcpu_count.unwrap(), scaling_plan.desired_state.memory.unwrap().0 >> 30)
}

fn format_reason(scaling_plan: ScalingPlan) -> String {
    match scaling_plan.status {
        ResizeStatus::Blocked(cause) | ResizeStatus::Deferred(cause) => cause.reason.to_string(),
        other_status => format!("{other_status:?}"),
    }
}

#[test]
fn guest_grows_only_after_the_pod_resize_is_allocated() {
    let mut fixture = Fixture::with_size(1, 1);
    let first_plan = fixture.plan_resize(json!(3), 3);
    assert_eq!(
        (first_plan.new_pod_size, get_desired_size(&first_plan)),
        (Some(build_pod_size_for_guest(3, 3)), (1, 1))
    );

    fixture.pod.size = build_pod_size_for_guest(3, 3);
    fixture.pod.is_size_allocated = false;
    let unallocated_plan = fixture.plan_resize(json!(3), 3);
    assert_eq!((unallocated_plan.new_pod_size, get_desired_size(&unallocated_plan)), (None, (1, 1)));

    fixture.pod.is_size_allocated = true;
    assert_eq!(get_desired_size(&fixture.plan_resize(json!(3), 3)), (3, 3));
}

#[test]
fn the_pod_shrinks_in_one_patch_after_the_guest() {
    let mut fixture = Fixture::with_size(3, 3);
    let first_plan = fixture.plan_resize(json!(1), 1);
    assert_eq!((first_plan.new_pod_size, get_desired_size(&first_plan)), (None, (1, 1)));

    fixture.report.vcpu_count = 1;
    fixture.report.attempted_vcpus = Some(1);
    fixture.report.attempted_memory = None;
    assert_eq!(fixture.plan_resize(json!(1), 1).new_pod_size, None);
    fixture.set_guest_size(1, 1);
    assert_eq!(fixture.plan_resize(json!(1), 1).new_pod_size, Some(build_pod_size_for_guest(1, 1)));
}

#[test]
fn a_mixed_change_shrinks_the_guest_while_the_pod_grows() {
    let scaling_plan = Fixture::with_size(1, 3).plan_resize(json!(3), 1);
    assert_eq!(
        (scaling_plan.new_pod_size, get_desired_size(&scaling_plan)),
        (Some(build_pod_size_for_guest(3, 3)), (1, 1))
    );
}

#[test]
fn memory_in_use_stays_requested_while_cpu_shrinks() {
    let mut fixture = Fixture::with_size(3, 3);
    fixture.set_guest_size(1, 1);
    fixture.report.memory = ByteSize::from_gib(2);
    let scaling_plan = fixture.plan_resize(json!(1), 1);
    assert_eq!(scaling_plan.new_pod_size, Some(build_pod_size_for_guest(1, 2)));
    assert_eq!(format_reason(scaling_plan), "MemoryInUse");
}

#[test]
fn guest_that_plugs_no_memory_reports_hotplug_unsupported() {
    let mut fixture = Fixture::with_size(1, 3);
    fixture.report.memory = ByteSize::from_gib(1);
    let scaling_plan = fixture.plan_resize(json!(1), 3);
    assert_eq!((scaling_plan.new_pod_size, format_reason(scaling_plan).as_str()), (None, "GuestIgnoresHotplug"));
}

#[test]
fn fractional_cpu_boots_with_a_whole_cpu_limit_and_is_reached_when_the_quota_applies() {
    assert_eq!(
        compute_initial_size(&build_run_config(build_spec(json!(0.25), 1, &json!({})))),
        build_pod_size(250, 1000, 1124)
    );

    let mut fixture = Fixture::with_size(1, 1);
    assert_eq!(fixture.plan_resize(json!(0.25), 1).new_pod_size, Some(build_pod_size(250, 250, 1124)));
    fixture.pod.size = build_pod_size(250, 250, 1124);
    assert_eq!(fixture.plan_resize(json!(0.25), 1).status, ResizeStatus::InProgress);
    fixture.report.cpu_quota = Some(MilliCpu(250));
    let scaling_plan = fixture.plan_resize(json!(0.25), 1);
    assert_eq!((scaling_plan.usable_cpus, scaling_plan.status), (MilliCpu(250), ResizeStatus::Reached));
}

#[test]
fn rejected_resize_backs_off_unless_the_size_changes() {
    let fixture = Fixture::with_size(1, 1);
    let failed_resize = FailedResize {
        size: build_pod_size_for_guest(2, 1),
        error: "exceeded quota".into(),
        failure_count: 3,
        failed_at: Timestamp::UNIX_EPOCH,
    };
    let plan_resize_at = |cpu_count: u32, now_seconds| {
        let now = Timestamp::from_second(now_seconds).unwrap();
        plan_scaling(
            ResizeRequest::from_spec(&build_spec(json!(cpu_count), 1, &json!({})), &fixture.run_config),
            &fixture.run_config,
            &fixture.pod,
            &fixture.report,
            ResizeHistory { failed_resize: Some(&failed_resize), ..ResizeHistory::default() },
            now,
        )
    };
    assert_eq!(
        [plan_resize_at(2, 0), plan_resize_at(2, 1), plan_resize_at(3, 0)]
            .map(|scaling_plan| scaling_plan.new_pod_size.is_some()),
        [false, true, true]
    );
    assert_eq!(format_reason(plan_resize_at(2, 0)), "PodResizeRefused");
}

#[test]
fn size_outside_the_boot_range_is_clamped() {
    let fixture = Fixture::with_size(4, 4);
    let oversized_spec =
        build_spec(json!(8), 8, &json!({ "guest": { "cpus": { "max": 8 }, "memorySlots": { "max": 8 } } }));
    let scaling_plan = plan_scaling(
        ResizeRequest::from_spec(&oversized_spec, &fixture.run_config),
        &fixture.run_config,
        &fixture.pod,
        &fixture.report,
        ResizeHistory::default(),
        Timestamp::UNIX_EPOCH,
    );
    assert_eq!((get_desired_size(&scaling_plan), format_reason(scaling_plan).as_str()), ((4, 4), "RestartRequired"));
}

#[test]
fn pod_of_a_paused_guest_does_not_shrink() {
    let mut fixture = Fixture::with_size(3, 3);
    fixture.report.is_paused = true;
    let scaling_plan = fixture.plan_resize(json!(1), 1);
    assert_eq!((scaling_plan.new_pod_size, format_reason(scaling_plan).as_str()), (None, "Paused"));
}

#[test]
fn overcommit_divides_requests_and_pod_resources_override_them() {
    let compute_size = |overrides: Value| compute_initial_size(&build_run_config(build_spec(json!(2), 2, &overrides)));
    assert_eq!(compute_size(json!({ "overcommit": { "cpu": 4, "memory": 2 } })), build_pod_size(500, 2000, 1074));
    assert_eq!(compute_size(json!({ "overcommit": { "cpu": 0.5 } })), build_pod_size(2000, 2000, 2148));
    assert_eq!(compute_size(json!({ "podResources": { "limits": { "cpu": 1 } } })), build_pod_size(1000, 1000, 2148));
    assert_eq!(
        compute_size(json!({ "podResources": { "requests": { "cpu": 3, "memory": "1Gi" } } })),
        build_pod_size(3000, 3000, 1024)
    );
}

#[test]
fn pod_without_in_place_resize_is_sized_for_max_and_never_patched() {
    let mut fixture = Fixture::with_size(1, 1);
    fixture.run_config.pod_sizing.resize_in_place = false;
    // A kubelet that cannot resize reports no allocation.
    fixture.pod.size = compute_initial_size(&fixture.run_config);
    fixture.pod.is_size_allocated = false;
    assert_eq!(fixture.pod.size, build_pod_size_for_guest(4, 4));
    let scaling_plan = fixture.plan_resize(json!(3), 2);
    assert_eq!((scaling_plan.new_pod_size, get_desired_size(&scaling_plan)), (None, (3, 2)));
}

#[test]
fn extended_resources_are_copied_to_the_container() {
    let overrides = json!({ "podResources": { "limits": { "example.com/licence": 1 } } });
    let run_config = build_run_config(build_spec(json!(1), 1, &overrides));
    let limits = build_resources(&run_config, compute_initial_size(&run_config)).limits.unwrap();
    assert_eq!(json!(limits), json!({ "cpu": "1", "memory": "4196Mi", "example.com/licence": "1" }));
}

#[test]
fn a_quota_that_systemd_rounded_up_counts_as_reached() {
    let mut fixture = Fixture::with_size(1, 1);
    fixture.pod.size = build_pod_size(125, 125, 1124);
    fixture.report.cpu_quota = Some(MilliCpu(130));
    let scaling_plan = fixture.plan_resize(json!("125m"), 1);
    assert_eq!((scaling_plan.usable_cpus, scaling_plan.status), (MilliCpu(125), ResizeStatus::Reached));
}

#[test]
fn excess_vcpus_without_agent_or_quota_report_hotplug_unsupported() {
    let mut fixture = Fixture::with_size(3, 1);
    fixture.run_config.pod_sizing.resize_in_place = false;
    fixture.report.attempted_vcpus = Some(1);
    assert_eq!(format_reason(fixture.plan_resize(json!(1), 1)), "GuestIgnoresHotplug");
}

#[test]
fn a_pod_with_no_image_container_keeps_its_qos_class_at_every_size() {
    let is_guaranteed = |size: PodSize| (size.cpu_request, size.memory_request) == (size.cpu_limit, size.memory_limit);
    let pvc_root_overrides =
        json!({ "guest": { "rootDisk": { "image": null, "persistentVolumeClaim": { "claimName": "root" } } } });
    assert!(!is_guaranteed(compute_initial_size(&build_run_config(build_spec(json!(4), 4, &pvc_root_overrides)))));

    // A resize must preserve the QoS class, including Guaranteed.
    for (qos_class, memory_gib, desired_memory_gib) in [("Burstable", 1, 4), ("Guaranteed", 4, 1)] {
        let mut fixture = Fixture::with_size(1, memory_gib);
        fixture.run_config = build_run_config(build_spec(json!(1), memory_gib, &pvc_root_overrides));
        fixture.pod.qos_class = Some(qos_class.into());
        fixture.pod.size = fixture.plan_resize(json!(2), desired_memory_gib).new_pod_size.unwrap();
        assert_eq!(is_guaranteed(fixture.pod.size), qos_class == "Guaranteed");
        assert_eq!(get_desired_size(&fixture.plan_resize(json!(2), desired_memory_gib)), (2, desired_memory_gib));

        fixture.set_guest_size(2, desired_memory_gib);
        fixture.report.cpu_quota = Some(fixture.pod.size.cpu_limit);
        assert_eq!(fixture.plan_resize(json!(2), desired_memory_gib).status, ResizeStatus::Reached);
    }
}

#[test]
fn a_pod_grows_with_headroom_that_the_next_scale_up_uses_without_kubelet() {
    let mut fixture = Fixture::with_size(1, 1);
    assert_eq!(fixture.resize_with_headroom(json!(2), 2, 0).new_pod_size, Some(build_pod_size_for_guest(4, 4)));
    assert_eq!(get_desired_size(&fixture.resize_with_headroom(json!(2), 2, 0)), (1, 1));
    fixture.pod.is_size_allocated = true;
    fixture.set_guest_size(2, 2);
    let next_plan = fixture.resize_with_headroom(json!(3), 3, 4);
    assert_eq!((get_desired_size(&next_plan), next_plan.new_pod_size), ((3, 3), None));

    fixture.set_guest_size(3, 3);
    fixture.report.cpu_quota = Some(MilliCpu(4000));
    let retaining_plan = fixture.resize_with_headroom(json!(3), 3, 8);
    assert_eq!((retaining_plan.new_pod_size, retaining_plan.status), (None, ResizeStatus::Reached));
    assert_eq!(retaining_plan.requeue_at, Timestamp::from_second(9).ok());
    let releasing_plan = fixture.resize_with_headroom(json!(3), 3, 9);
    assert_eq!(releasing_plan.new_pod_size, Some(build_pod_size_for_guest(3, 3)));
    assert_eq!((releasing_plan.status, releasing_plan.requeue_at), (ResizeStatus::Reached, None));
}

#[test]
fn a_scale_down_retains_the_pod_except_for_a_fractional_cpu_limit() {
    let mut fixture = Fixture::with_size(4, 4);
    fixture.set_guest_size(1, 1);
    assert_eq!(fixture.resize_with_headroom(json!(1), 1, 0).new_pod_size, None);
    assert_eq!(fixture.resize_with_headroom(json!(0.5), 1, 1).new_pod_size, Some(build_pod_size(500, 500, 4196)));
    // The allocation of the retained memory is known, although kubelet has not confirmed the last patch.
    assert_eq!(get_desired_size(&fixture.resize_with_headroom(json!(0.5), 4, 2)), (1, 4));
}

#[test]
fn headroom_that_the_node_cannot_allocate_is_dropped() {
    let mut fixture = Fixture::with_size(1, 1);
    fixture.resize_with_headroom(json!(2), 1, 0);
    fixture.pod.resize_pending_cause = Some(Cause::new(Reason::InsufficientNodeResources, "cpu"));
    let fallback_plan = fixture.resize_with_headroom(json!(2), 1, 0);
    assert_eq!(fallback_plan.new_pod_size, Some(build_pod_size_for_guest(2, 1)));
    assert_eq!(fallback_plan.status, ResizeStatus::InProgress);
    assert_eq!(fixture.resize_with_headroom(json!(2), 1, 0).new_pod_size, None);
}

#[test]
fn memory_grows_up_to_the_allocated_size_while_kubelet_applies_the_rest() {
    let mut fixture = Fixture::with_size(1, 2);
    fixture.set_guest_size(1, 1);
    fixture.resize_with_headroom(json!(1), 1, 0);
    assert_eq!(get_desired_size(&fixture.resize_with_headroom(json!(1), 4, 1)), (1, 2));
    assert_eq!(get_desired_size(&fixture.resize_with_headroom(json!(1), 4, 1)), (1, 2));
}

#[test]
fn headroom_is_released_by_a_pause_and_by_a_rejection_during_hotplug() {
    let mut fixture = Fixture::with_size(4, 4);
    fixture.set_guest_size(2, 2);
    fixture.report.is_paused = true;
    assert_eq!(fixture.resize_with_headroom(json!(2), 2, 0).new_pod_size, Some(build_pod_size_for_guest(2, 2)));

    let mut fixture = Fixture::with_size(1, 1);
    fixture.resize_with_headroom(json!(1), 2, 0);
    fixture.report.attempted_memory = None;
    fixture.pod.resize_pending_cause = Some(Cause::new(Reason::InsufficientNodeResources, "memory"));
    assert_eq!(fixture.resize_with_headroom(json!(1), 2, 0).status, ResizeStatus::InProgress);
}
