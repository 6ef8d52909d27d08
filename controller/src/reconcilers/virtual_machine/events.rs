//! The Kubernetes events of a VM.

use std::cmp::Ordering;

use bellows_protocol::hibernation::Reason as HibernationReason;
use bellows_shared::vm::{PrintableStatus, SHUTDOWN_TIMED_OUT, VirtualMachineStatus, condition};

use super::planner::is_crash_reason;
use crate::kubernetes::events::EventContent;

pub fn build_pod_created_event(pod_name: &str) -> EventContent {
    EventContent::new_normal("Created", format!("Created pod {pod_name}"))
}

pub fn build_pod_deleted_event(pod_name: &str) -> EventContent {
    EventContent::new_normal("Deleted", format!("Deleted pod {pod_name}"))
}

/// Returns the events for a status change from `old_status` to `new_status`.
pub fn list_status_events(old_status: &VirtualMachineStatus, new_status: &VirtualMachineStatus) -> Vec<EventContent> {
    let mut events = Vec::new();
    if new_status.printable_status == Some(PrintableStatus::Terminating)
        && old_status.printable_status != new_status.printable_status
    {
        events.push(EventContent::new_normal("Deleting", "Stopping the guest before the VM is deleted".into()));
    }
    if let Some(exit) = new_status.last_exit.as_ref().filter(|_| old_status.last_exit != new_status.last_exit) {
        let discard_notice = if exit.root_disk_discarded { ". Changes to the root disk were discarded" } else { "" };
        let message = format!("The run in pod {} ended: {}{discard_notice}", exit.pod_name, exit.message);
        events.push(match exit.reason.as_str() {
            "NotFound" | "PodDeleted" => EventContent::new_warning("NotFound", message),
            SHUTDOWN_TIMED_OUT => EventContent::new_warning(SHUTDOWN_TIMED_OUT, message),
            // `exit.failed` is false for a run that crashed while it was being stopped.
            reason if exit.failed || is_crash_reason(reason) => EventContent::new_warning("Failed", message),
            _ => EventContent::new_normal("Stopped", message),
        });
    } else if let Some(failure) =
        new_status.find_condition(condition::FAILURE).filter(|_| !old_status.is_condition_true(condition::FAILURE))
    {
        events.push(EventContent::new_warning("Failed", format!("{}: {}", failure.reason, failure.message)));
    }
    if let Some(expiry_condition) = new_status
        .find_condition(condition::FREEZE_EXPIRED)
        .filter(|_| !old_status.is_condition_true(condition::FREEZE_EXPIRED))
    {
        events.push(EventContent::new_warning(condition::FREEZE_EXPIRED, expiry_condition.message.clone()));
    }
    if let Some(address) =
        new_status.extra_net_ip.as_ref().filter(|_| old_status.extra_net_ip != new_status.extra_net_ip)
    {
        events.push(EventContent::new_normal("OverlayNet", format!("The VM has the overlay address {address}")));
    }
    if let Some(record) = new_status
        .migration
        .as_ref()
        .filter(|record| !record.is_in_progress() && old_status.get_active_migration().is_some())
    {
        events.push(match &record.message {
            Some(error_message) => EventContent::new_warning(
                "MigrationFailed",
                format!("Migration {} failed: {error_message}", record.name),
            ),
            None => {
                EventContent::new_normal("Migrated", format!("The guest migrated to pod {}", record.target_pod_name))
            }
        });
    }
    events.extend(build_hibernation_event(old_status, new_status));
    let mut decision_suffix = String::new();
    if let Some(autoscaling) = &new_status.autoscaling {
        let is_new_reason = old_status.autoscaling.as_ref().is_none_or(|old| old.reason != autoscaling.reason);
        if autoscaling.is_scaling_active() {
            decision_suffix = format!(": {}", autoscaling.message);
        } else if is_new_reason {
            let message = format!("{}: {}", autoscaling.reason, autoscaling.message);
            events.push(EventContent::new_warning("AutoscalingLimited", message));
        }
    }
    events.extend(build_resize_event("CpuInfo", "CPUs", &decision_suffix, old_status.cpus, new_status.cpus));
    events.extend(build_resize_event(
        "MemoryInfo",
        "of memory",
        &decision_suffix,
        old_status.memory_size,
        new_status.memory_size,
    ));
    events
}

fn build_hibernation_event(
    old_status: &VirtualMachineStatus,
    new_status: &VirtualMachineStatus,
) -> Option<EventContent> {
    let [old_condition, new_condition] =
        [old_status, new_status].map(|status| status.find_condition(condition::HIBERNATED));
    let (old_condition, new_condition) = (old_condition?, new_condition?);
    let message = format!("{}: {}", new_condition.reason, new_condition.message);
    if old_condition.status != new_condition.status {
        Some(EventContent::new_normal(if new_condition.status == "True" { "Hibernated" } else { "Woken" }, message))
    } else {
        let has_failed = new_condition.reason == HibernationReason::SaveFailed.to_string();
        (has_failed && old_condition.message != new_condition.message)
            .then(|| EventContent::new_warning("HibernationFailed", message))
    }
}

fn build_resize_event<T: Ord + std::fmt::Display>(
    initial_reason: &'static str,
    unit_suffix: &str,
    decision_suffix: &str,
    old_size: Option<T>,
    new_size: Option<T>,
) -> Option<EventContent> {
    let new_size = new_size?;
    let Some(old_size) = old_size else {
        return Some(EventContent::new_normal(initial_reason, format!("The guest has {new_size} {unit_suffix}")));
    };
    let reason = match new_size.cmp(&old_size) {
        Ordering::Greater => "ScaleUp",
        Ordering::Less => "ScaleDown",
        Ordering::Equal => return None,
    };
    Some(EventContent::new_normal(
        reason,
        format!("The guest was resized from {old_size} to {new_size} {unit_suffix}{decision_suffix}"),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const EXPECTED_MESSAGE: &str = "The run in pod runner ended: exit message";

    fn list_events_after_stop(reason: &str) -> Vec<EventContent> {
        let last_exit = json!({ "podName": "runner", "failed": false, "reason": reason, "message": "exit message" });
        let status = VirtualMachineStatus {
            last_exit: serde_json::from_value(last_exit).unwrap(),
            ..VirtualMachineStatus::default()
        };
        list_status_events(&VirtualMachineStatus::default(), &status)
    }

    #[test]
    fn a_crash_during_a_stop_is_a_failed_warning() {
        for reason in [
            "CommandFailed",
            "GuestOutOfMemory",
            "GuestPanicked",
            "KvmInternalError",
            "OOMKilled",
            "QemuDied",
            "UnsupportedRunState",
        ] {
            let expected_event = EventContent::new_warning("Failed", EXPECTED_MESSAGE.into());
            assert_eq!(list_events_after_stop(reason), [expected_event], "exit reason {reason}");
        }
    }

    #[test]
    fn a_clean_exit_is_a_normal_stopped_event() {
        for reason in ["Halted", "PoweredOff", "StopOperation"] {
            let expected_event = EventContent::new_normal("Stopped", EXPECTED_MESSAGE.into());
            assert_eq!(list_events_after_stop(reason), [expected_event], "exit reason {reason}");
        }
    }
}
