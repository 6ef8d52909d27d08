//! Schedules corrections of the guest's clock, which does not advance while the vCPUs are paused.

use std::time::Duration;

use tokio::time::sleep;

use crate::vm::Vm;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Calls `correct_clock` now, after every resume and once in each `sync_interval`, each time until it returns true.
pub async fn run_clock_sync_loop(vm: &Vm, sync_interval: Duration, correct_clock: impl AsyncFn() -> bool) -> ! {
    // One receiver for all iterations, so that a pause during a correction is not missed.
    let mut run_state_receiver = vm.subscribe_to_run_state();
    loop {
        let is_running = *run_state_receiver.borrow_and_update();
        let correction = async {
            let mut retry_delay = FIRST_RETRY_DELAY;
            while !correct_clock().await {
                sleep(retry_delay).await;
                retry_delay = MAX_RETRY_DELAY.min(retry_delay * 2);
            }
            sleep(sync_interval).await;
        };
        tokio::select! {
            () = correction, if is_running => {}
            _ = run_state_receiver.changed() => {}
        }
    }
}
