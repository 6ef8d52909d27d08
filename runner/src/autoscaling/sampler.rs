//! Takes the samples of one tick, and combines the estimates into the reported demand.

use std::time::{Duration, Instant};

use anyhow::Result;
use bellows_protocol::autoscaling::{Demand, MemoryDemand};
use bellows_protocol::qmp::Event;
use tokio::sync::broadcast;

use super::cpu_demand::CpuEstimator;
use super::memory_demand::{HOTPLUG_SETTLING_TIME, MIN_INCREASE_BYTES, MemoryEstimator};
use super::peak_filter::PeakFilter;
use super::vcpu_threads::VcpuThreads;
use crate::guest_agent::usage;
use crate::qemu;
use crate::vm::Vm;

const IDLE_QUERY_INTERVAL: Duration = Duration::from_secs(5);
const BUSY_QUERY_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum time that is excluded from the measurement while vCPUs are taken offline.
const CPU_OFFLINE_TIMEOUT: Duration = Duration::from_secs(2);
/// The CPUs that a guest uses in a tick that counts as busy.
const BUSY_TICK_CPUS: f64 = 0.2;
/// The guest is queried in each of the first ticks of a busy period, in which a new process allocates its memory.
const INITIAL_BUSY_TICK_COUNT: u32 = 5;
const CPU_NOISE_FLOOR_MILLIS: u64 = 100;
const MEMORY_NOISE_FLOOR_BYTES: u64 = 8 << 20;

pub struct Sampler<'a> {
    vm: &'a Vm,
    qemu_events: broadcast::Receiver<Event>,
    threads: VcpuThreads,
    cpu_estimator: CpuEstimator,
    /// `None` until the guest has reported its memory usage.
    memory_estimator: Option<MemoryEstimator>,
    cpu_filter: PeakFilter,
    used_memory_filter: PeakFilter,
    working_set_filter: PeakFilter,
    /// The number of consecutive busy ticks.
    busy_tick_count: u32,
    /// The deadline for the next query of the guest.
    next_query_at: Instant,
    has_query_failed: bool,
    /// Since when more vCPUs are online than desired.
    scale_down_started_at: Option<Instant>,
    /// The plugged and the requested memory at the last query.
    memory_sizes: [u64; 2],
    /// QEMU's smallest resident size since it last grew by [`MIN_INCREASE_BYTES`].
    min_resident_bytes: u64,
    /// When one of `memory_sizes` last decreased.
    unplugged_at: Option<Instant>,
    demand: Demand,
}

impl<'a> Sampler<'a> {
    pub fn new(vm: &'a Vm) -> Self {
        Self {
            vm,
            qemu_events: vm.subscribe_to_events(),
            threads: VcpuThreads::default(),
            cpu_estimator: CpuEstimator::default(),
            memory_estimator: None,
            cpu_filter: PeakFilter::new(CPU_NOISE_FLOOR_MILLIS),
            used_memory_filter: PeakFilter::new(MEMORY_NOISE_FLOOR_BYTES),
            working_set_filter: PeakFilter::new(MEMORY_NOISE_FLOOR_BYTES),
            busy_tick_count: 0,
            next_query_at: Instant::now(),
            has_query_failed: false,
            scale_down_started_at: None,
            memory_sizes: [0; 2],
            min_resident_bytes: 0,
            unplugged_at: None,
            demand: Demand::default(),
        }
    }

    /// Excludes the time until now, in which the guest was paused or migrating.
    pub fn restart_measurement(&mut self) {
        self.cpu_estimator = CpuEstimator::default();
        self.restart_throttle_timeout();
    }

    fn restart_throttle_timeout(&mut self) {
        if let Some(estimator) = &mut self.memory_estimator {
            estimator.restart_throttle_timeout(Instant::now());
        }
    }

    pub async fn measure_demand(&mut self, max_memory_bytes: u64) -> Demand {
        if self.vm.borrow_state().autoscaling.is_some_and(|state| state.settings.is_resize_suspended) {
            self.restart_throttle_timeout();
        }
        // An event may indicate a hotplug of vCPUs or memory.
        let has_events = !self.qemu_events.is_empty();
        if has_events {
            self.qemu_events = self.qemu_events.resubscribe();
        }
        if (has_events || Instant::now() >= self.next_query_at)
            && let Err(error) = self.refresh_threads().await
        {
            tracing::debug!("cannot sample the vCPU threads: {error:#}");
        }
        let online_count = self.sample_threads();
        let is_memory_changing = self.memory_sizes[0] < max_memory_bytes && self.detect_memory_change();
        if self.is_query_due(has_events || is_memory_changing, online_count) {
            self.has_query_failed = self.query_guest(max_memory_bytes).await.is_err();
            self.next_query_at = Instant::now() + IDLE_QUERY_INTERVAL;
        }

        // An unplug uses CPU time, and the guest reports the blocks that it is removing as used. Neither is demand.
        if self.is_unplugging() && self.memory_estimator.is_some_and(|estimator| !estimator.is_exhausted()) {
            self.cpu_estimator = CpuEstimator::default();
            return self.demand;
        }

        let now = Instant::now();
        if let Some(cpu_millis) = self.cpu_estimator.estimate_demand() {
            self.cpu_filter.record_sample(now, cpu_millis);
        }
        let cpu_millis = self.cpu_filter.get_output();
        let memory = self.memory_estimator.map(|estimator| {
            let demand = estimator.estimate_demand(now, cpu_millis > CPU_NOISE_FLOOR_MILLIS);
            MemoryDemand {
                used_bytes: self.used_memory_filter.record_sample(now, demand.used_bytes),
                working_set_bytes: self.working_set_filter.record_sample(now, demand.working_set_bytes),
            }
        });
        self.demand = Demand { cpu_millis: cpu_millis.try_into().unwrap_or(u32::MAX), memory };
        self.demand
    }

    fn is_unplugging(&self) -> bool {
        self.unplugged_at.is_some_and(|unplug_time| unplug_time.elapsed() < HOTPLUG_SETTLING_TIME)
    }

    async fn refresh_threads(&mut self) -> Result<()> {
        let thread_ids = qemu::query_vcpu_thread_ids(self.vm.wait_for_monitor().await).await?;
        if thread_ids != self.threads.thread_ids {
            self.threads = VcpuThreads::open(thread_ids)?;
            self.cpu_estimator = CpuEstimator::default();
        }
        Ok(())
    }

    /// Returns the number of online vCPUs.
    fn sample_threads(&mut self) -> u32 {
        let reported_count = self.vm.borrow_state().online_cpus;
        let online_count = reported_count.unwrap_or(self.threads.thread_ids.len() as u32);
        // Taking vCPUs offline uses CPU time, which is not demand.
        let is_scaling_down = reported_count.is_some_and(|count| count > self.vm.get_desired_cpu_count());
        self.scale_down_started_at = is_scaling_down.then(|| self.scale_down_started_at.unwrap_or_else(Instant::now));
        let is_excluded =
            self.scale_down_started_at.is_some_and(|start_time| start_time.elapsed() < CPU_OFFLINE_TIMEOUT);
        match self.threads.read_times().filter(|_| !is_excluded) {
            Some(times) => self.cpu_estimator.record_times(Instant::now(), times, online_count),
            None => self.cpu_estimator = CpuEstimator::default(),
        }
        let is_busy = self.cpu_estimator.compute_utilization(1).is_some_and(|usage| usage.cpus >= BUSY_TICK_CPUS);
        self.busy_tick_count = if is_busy { self.busy_tick_count.saturating_add(1) } else { 0 };
        if is_busy && !self.has_query_failed {
            self.next_query_at = self.next_query_at.min(Instant::now() + BUSY_QUERY_INTERVAL);
        }
        online_count
    }

    /// QEMU's resident size shows that a busy guest writes to free memory, without a query of the guest.
    fn detect_memory_change(&mut self) -> bool {
        let resident_bytes = (self.busy_tick_count > 0).then(|| self.threads.read_resident_bytes()).flatten();
        let has_grown = resident_bytes.is_some_and(|bytes| bytes >= self.min_resident_bytes + MIN_INCREASE_BYTES);
        if let Some(resident_bytes) = resident_bytes.filter(|&bytes| has_grown || bytes < self.min_resident_bytes) {
            self.min_resident_bytes = resident_bytes;
        }
        has_grown || self.memory_estimator.is_some_and(|estimator| estimator.needs_frequent_samples(Instant::now()))
    }

    fn is_query_due(&self, has_event_or_memory_change: bool, online_count: u32) -> bool {
        let is_load_changing = has_event_or_memory_change
            || self.is_unplugging()
            || (1..=INITIAL_BUSY_TICK_COUNT).contains(&self.busy_tick_count)
            || (self.cpu_estimator.is_saturated() && online_count < self.vm.get_max_cpu_count());
        Instant::now() >= self.next_query_at || (is_load_changing && !self.has_query_failed)
    }

    async fn query_guest(&mut self, max_memory_bytes: u64) -> Result<()> {
        let (monitor, launcher) = (self.vm.wait_for_monitor().await, self.vm.wait_for_launcher().await);
        let memory_sizes @ [plugged_bytes, _] = qemu::query_memory_sizes(monitor, launcher.description.size).await?;
        let previous_sizes = std::mem::replace(&mut self.memory_sizes, memory_sizes);
        if memory_sizes.iter().zip(previous_sizes).any(|(&size_bytes, previous_bytes)| size_bytes < previous_bytes) {
            self.unplugged_at = Some(Instant::now());
            // The kernel's metadata and watermarks shrink with the memory, which may allow a further scale-down.
            self.used_memory_filter.invalidate_output();
        }
        let should_throttle = plugged_bytes < max_memory_bytes
            && self.memory_estimator.is_none_or(|estimator| !estimator.has_throttle_expired(Instant::now()));
        let load = usage::sample_load(self.vm, should_throttle).await?;
        self.cpu_estimator.record_runnable_count(load.runnable_count);
        let now = Instant::now();
        let estimator = self.memory_estimator.get_or_insert(MemoryEstimator::new(now, load.memory, plugged_bytes));
        estimator.record_sample(now, load.memory, plugged_bytes);
        Ok(())
    }
}
