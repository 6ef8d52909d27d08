//! The policy on traces of demand, with one sample per second.

use bellows_shared::vm::Autoscaling;

use super::*;

const MIN_SIZE: GuestSize = GuestSize { cpus: MilliCpu(250), memory: ByteSize::from_mib(256) };
/// The default delay, less the time for which the runner has already withheld a decrease.
const DELAY_SECONDS: usize = 55;

/// The millicores and the MiB of a demand or a size.
type Amounts = (u32, u64);

fn build_policy() -> AutoscalingPolicy {
    AutoscalingPolicy {
        settings: Autoscaling::default(),
        cpus: MIN_SIZE.cpus..=MilliCpu(8000),
        memory: MIN_SIZE.memory..=ByteSize::from_gib(8),
        memory_slot_size: ByteSize::from_mib(128),
        allows_migration: true,
    }
}

fn build_demand((cpu_millis, used_mib): Amounts) -> Option<Demand> {
    Some(Demand { cpu_millis, memory: Some(MemoryDemand { used_bytes: used_mib << 20, working_set_bytes: 0 }) })
}

fn to_amounts(size: GuestSize) -> Amounts {
    (size.cpus.0, size.memory.0 >> 20)
}

/// Returns the second and the new size of each resize. The node rejects sizes above `node_capacity`.
fn simulate_trace(
    initial_size: GuestSize,
    node_capacity: Amounts,
    trace: impl IntoIterator<Item = Option<Demand>>,
) -> Vec<(usize, Amounts)> {
    let mut autoscaler = Autoscaler::new(initial_size, Cause::default(), Timestamp::UNIX_EPOCH);
    let (mut current_size, mut resizes) = (initial_size, Vec::new());
    for (second, demand) in trace.into_iter().enumerate() {
        let now = Timestamp::from_second(second as i64).unwrap();
        let size = autoscaler.decide_size(&build_policy(), demand, current_size, now, &mut RequeueTimer::new(now));
        let (cpu_millis, memory_mib) = to_amounts(size);
        if cpu_millis > node_capacity.0 || memory_mib > node_capacity.1 {
            let resource_name = if cpu_millis > node_capacity.0 { "cpu" } else { "memory" };
            let cause = Cause::new(Reason::InsufficientNodeResources, format!("not enough resource: {resource_name}"));
            assert!(autoscaler.record_rejection(&cause, current_size, size, now));
        } else if std::mem::replace(&mut current_size, size) != size {
            resizes.push((second, (cpu_millis, memory_mib)));
        }
    }
    resizes
}

fn list_resizes(trace: impl IntoIterator<Item = Amounts>) -> Vec<(usize, Amounts)> {
    simulate_trace(MIN_SIZE, (u32::MAX, u64::MAX), trace.into_iter().map(build_demand))
}

/// Repeats each step's amounts once per second of its duration.
fn build_steps(steps: &[(Amounts, usize)]) -> Vec<Amounts> {
    steps.iter().flat_map(|&(amounts, seconds)| vec![amounts; seconds]).collect()
}

#[test]
fn a_step_scales_up_immediately_and_down_after_the_delay() {
    let trace = build_steps(&[((0, 100), 10), ((4000, 1500), 100), ((0, 100), 1000)]);
    assert_eq!(list_resizes(trace), [(10, (5000, 2048)), (110 + DELAY_SECONDS, (250, 256))]);
}

#[test]
fn a_small_guest_scales_down_once_its_demand_is_a_tenth_below_the_scale_up_threshold() {
    let trace = build_steps(&[((0, 172), 10), ((0, 173), 10), ((0, 157), 100), ((0, 156), 1000)]);
    assert_eq!(list_resizes(trace), [(10, (250, 384)), (120 + DELAY_SECONDS, (250, 256))]);
}

#[test]
fn cpus_and_memory_scale_independently_and_in_fractions() {
    let trace = build_steps(&[((500, 100), 10), ((500, 3000), 10), ((0, 3000), 1000)]);
    assert_eq!(list_resizes(trace), [(0, (750, 256)), (10, (750, 4096)), (20 + DELAY_SECONDS, (250, 4096))]);
}

#[test]
fn a_ramp_is_followed_monotonically_and_converges() {
    let ramp = (0..600).map(|second| (second * 10, 100 + u64::from(second) * 10));
    let resizes = list_resizes(ramp.clone().chain(ramp.rev()).chain([(0, 100); 1000]));
    let (scale_ups, scale_downs) = resizes.split_at(resizes.partition_point(|&(second, _)| second < 600));
    assert!(scale_ups.iter().map(|(_, size)| size).is_sorted());
    assert!(scale_downs.iter().rev().map(|(_, size)| size).is_sorted());
    assert_eq!(scale_ups.last().unwrap().1, (8000, 8192));
    assert!(matches!(scale_downs.last(), Some(&(second, (250, 256))) if second <= 1200 + DELAY_SECONDS));
}

#[test]
fn spikes_within_the_delay_cause_one_resize() {
    let trace = (0..3600).map(|second| if second % 40 == 0 { (3000, 1000) } else { (0, 100) });
    assert_eq!(list_resizes(trace), [(0, (4000, 1408))]);
}

#[test]
fn a_steady_load_with_noise_causes_no_resize_after_convergence() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (cpu_millis, used_mib) = (rng.u32(100..7000), rng.u64(100..7000));
        let trace = (0..3600).map(|_| (cpu_millis * rng.u32(90..=110) / 100, used_mib * rng.u64(90..=110) / 100));
        let resizes = list_resizes(trace);
        assert!(resizes.iter().all(|&(second, _)| second < 1200), "seed {seed}: {resizes:?}");
        assert!(list_resizes([(cpu_millis, used_mib); 3600]).iter().all(|&(second, _)| second == 0), "seed {seed}");
    }
}

#[test]
fn the_size_is_kept_for_the_page_cache_and_without_a_report() {
    let initial_size = GuestSize { cpus: MilliCpu(2000), memory: ByteSize::from_gib(4) };
    let simulate_demand = |demand| simulate_trace(initial_size, (u32::MAX, u64::MAX), [demand; 1000]);
    let memory = MemoryDemand { used_bytes: 100 << 20, working_set_bytes: 4000 << 20 };
    assert_eq!(simulate_demand(Some(Demand { cpu_millis: 0, memory: Some(memory) })), [(60, (250, 4096))]);
    assert_eq!(simulate_demand(Some(Demand { cpu_millis: 0, memory: None })), [(60, (250, 4096))]);
    assert_eq!(simulate_demand(None), []);
}

#[test]
fn an_arbitrary_demand_stays_within_the_bounds() {
    let memory = Some(MemoryDemand { used_bytes: u64::MAX, working_set_bytes: u64::MAX });
    let trace = [Some(Demand { cpu_millis: u32::MAX, memory }), build_demand((0, 0))].repeat(500);
    assert_eq!(simulate_trace(MIN_SIZE, (u32::MAX, u64::MAX), trace), [(0, (8000, 8192))]);
}

#[test]
fn a_rejected_scale_up_converges_on_the_largest_allocatable_size() {
    let resizes = simulate_trace(MIN_SIZE, (3500, 3000), [build_demand((8000, 8000)); 600]);
    assert!(matches!(resizes.last(), Some(&(..20, (3000, 2944)))), "{resizes:?}");
}

#[test]
fn a_small_unplug_remainder_is_kept_until_the_next_scale_up() {
    let mut autoscaler = Autoscaler::new(MIN_SIZE, Cause::default(), Timestamp::UNIX_EPOCH);
    assert!(!autoscaler.record_incomplete_unplug(&build_policy(), ByteSize::from_mib(512)));
    let fixed_policy = AutoscalingPolicy { memory: MIN_SIZE.memory..=MIN_SIZE.memory, ..build_policy() };
    assert!(!autoscaler.record_incomplete_unplug(&fixed_policy, ByteSize::from_mib(260)));
    assert!(autoscaler.record_incomplete_unplug(&build_policy(), ByteSize::from_mib(260)));
    let decide_memory = |(second, used_mib)| {
        let now = Timestamp::from_second(second).unwrap();
        let demand = build_demand((0, used_mib));
        to_amounts(autoscaler.decide_size(&build_policy(), demand, MIN_SIZE, now, &mut RequeueTimer::new(now))).1
    };
    assert_eq!([(100, 50), (200, 300), (300, 50), (400, 50)].map(decide_memory), [260, 512, 512, 256]);
}
