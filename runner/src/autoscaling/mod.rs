//! Measures the demand of an autoscaled guest, and reports its significant changes in the runner's state.
//!
//! The vCPU threads are sampled on the host, which does not wake the guest. The guest is queried for its memory usage
//! and its run queue, at a rate that follows its activity.

mod cpu_demand;
mod memory_demand;
mod peak_filter;
mod sampler;
mod vcpu_threads;

use std::sync::Arc;
use std::time::Duration;

use bellows_protocol::control::{GuestPhase, State};
use tokio::time::{MissedTickBehavior, interval, sleep};

use self::sampler::Sampler;
use crate::guest_agent::usage;
use crate::vm::Vm;

const TICK_INTERVAL: Duration = Duration::from_millis(100);
const STOP_RETRY_DELAY: Duration = Duration::from_secs(5);

fn get_max_memory_bytes(state: &State) -> Option<u64> {
    state.autoscaling?.settings.max_memory_bytes
}

fn has_booted(state: &State) -> bool {
    state.guest == GuestPhase::Ready && !state.is_os_starting && !state.is_awaiting_migration
}

pub async fn report_demand(vm: Arc<Vm>) -> ! {
    // The agent throttles the workload at every boot of a VM that was started with autoscaling.
    let is_throttled_at_boot = get_max_memory_bytes(&vm.borrow_state()).is_some();
    loop {
        vm.wait_for_state(|state| has_booted(state) && (is_throttled_at_boot || get_max_memory_bytes(state).is_some()))
            .await;
        let sampling_task = async {
            sample_until_disabled(&vm).await;
            vm.update_state(|state| state.autoscaling.get_or_insert_default().demand = None);
            tokio::select! {
                never = stop_sampling(&vm) => never,
                () = vm.wait_for_state(|state| get_max_memory_bytes(state).is_some()) => {}
            }
        };
        tokio::select! {
            () = sampling_task => {}
            () = vm.wait_for_reboot() => {}
        }
    }
}

async fn sample_until_disabled(vm: &Vm) {
    let mut sampler = Sampler::new(vm);
    let mut ticks = interval(TICK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(max_memory_bytes) = get_max_memory_bytes(&vm.borrow_state()) else { return };
        // A reply from the agent must not be in transit during a switchover.
        let Some(_migration_blocker) = vm.try_block_migration().ok().filter(|_| vm.is_running()) else {
            vm.wait_until_running().await;
            sampler.restart_measurement();
            continue;
        };
        let demand = Some(sampler.measure_demand(max_memory_bytes).await);
        if vm.borrow_state().autoscaling.is_some_and(|state| state.demand != demand) {
            vm.update_state(|state| state.autoscaling.get_or_insert_default().demand = demand);
        }
    }
}

/// Retries `stop_load_sampling` until it succeeds, and then never returns.
async fn stop_sampling(vm: &Vm) -> ! {
    loop {
        let migration_blocker = vm.block_migration().await;
        let stop_result = usage::stop_load_sampling(vm).await;
        drop(migration_blocker);
        match stop_result {
            Ok(()) => std::future::pending().await,
            Err(_) => sleep(STOP_RETRY_DELAY).await,
        }
    }
}
