//! Detects that a guest has had no traffic, no session and no busy CPU for its idle timeout.

use std::collections::VecDeque;
use std::time::Duration;

use bellows_protocol::control::GuestPhase;
use bellows_protocol::hibernation::{HibernationState, Reason};
use tokio::time::sleep;

use super::sessions::Sessions;
use super::traffic::TrafficMonitor;
use crate::vm::{Vm, cpu_quota};

/// Also how long a guest counts as active after each activity. Its traffic is not captured meanwhile.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// CPU usage is averaged over this many samples, so that a probe or a periodic task does not count.
const CPU_SAMPLE_COUNT: u32 = 5;
/// A guest is busy above this usage, or above half of its CPU limit.
const BUSY_CPU_MILLIS: u32 = 100;
/// The minimum idle timeout after a failed save, because each attempt pauses the guest.
const FAILED_SAVE_RETRY_DELAY: Duration = Duration::from_secs(300);

/// Returns why the guest cannot hibernate now, if it cannot.
pub fn find_blocker(vm: &Vm, sessions: &Sessions) -> Option<String> {
    let state = vm.borrow_state();
    let blockers = [
        (state.guest != GuestPhase::Ready || state.is_os_starting, "the guest is booting"),
        (!vm.is_running(), "the guest is paused"),
        (state.is_frozen, "the guest's file systems are frozen"),
        (state.is_hotplug_in_progress(), "a device hotplug is in progress"),
        (sessions.has_session(), "a console, a forwarded port, a command or a shutdown is using the guest"),
    ];
    let inhibit_reason = state.hibernation.as_ref().and_then(|hibernation| hibernation.settings.inhibit_reason.clone());
    inhibit_reason.or_else(|| blockers.into_iter().find(|(applies, _)| *applies).map(|(_, message)| message.into()))
}

/// Never returns if `state` has no idle timeout.
pub async fn wait_until_idle(vm: &Vm, sessions: &Sessions, traffic: &mut TrafficMonitor, state: &HibernationState) {
    let Some(timeout_seconds) = state.settings.idle_timeout_seconds else {
        traffic.disable_capture();
        return std::future::pending().await;
    };
    let min_timeout = if state.reason == Reason::SaveFailed { FAILED_SAVE_RETRY_DELAY } else { Duration::ZERO };
    loop {
        tokio::select! {
            () = traffic.wait_for_activity() => {}
            () = sessions.wait_for_session() => {}
            () = wait_until_busy(vm, sessions) => {}
            () = sleep(min_timeout.max(Duration::from_secs(timeout_seconds.into()))) => return,
        }
        traffic.disable_capture();
        sleep(SAMPLE_INTERVAL).await;
    }
}

/// Returns once the guest's CPUs are busy, or it cannot hibernate.
async fn wait_until_busy(vm: &Vm, sessions: &Sessions) {
    let launcher = vm.wait_for_launcher().await;
    let quota_millis = cpu_quota::read_cpu_quota().ok().flatten();
    let busy_millis = quota_millis.map_or(BUSY_CPU_MILLIS, |quota_millis| BUSY_CPU_MILLIS.min(quota_millis / 2));
    let max_cpu_time = SAMPLE_INTERVAL * CPU_SAMPLE_COUNT * busy_millis / 1000;
    let mut cpu_times = VecDeque::new();
    while let Some(cpu_time) = launcher.read_cpu_time().filter(|_| find_blocker(vm, sessions).is_none()) {
        cpu_times.push_front(cpu_time);
        cpu_times.truncate(CPU_SAMPLE_COUNT as usize + 1);
        if cpu_times.back().is_some_and(|&oldest_cpu_time| cpu_time - oldest_cpu_time > max_cpu_time) {
            return;
        }
        sleep(SAMPLE_INTERVAL).await;
    }
}
