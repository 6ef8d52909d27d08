//! Validates `spec.hibernation`.

use std::ops::RangeInclusive;

use super::error::Reason;
use super::field::Field;
use crate::v1::vm::VirtualMachineSpec;

/// The minimum exceeds the SSH keep-alive interval, because an open session is detected by its keep-alives.
const IDLE_TIMEOUT_SECONDS_RANGE: RangeInclusive<i32> = 10..=30 * 86_400;

pub(super) fn check_hibernation(field: Field, spec: &VirtualMachineSpec) {
    let Some(settings) = spec.hibernation else { return };
    field.get_child("idleTimeoutSeconds").check_if_set(settings.idle_timeout_seconds, |field, seconds| {
        _ = field.check_range(seconds, IDLE_TIMEOUT_SECONDS_RANGE)
    });
    if !spec.guest.host_devices.is_empty() {
        field.report_error(Reason::Forbidden, "cannot be used with guest.hostDevices, whose state cannot be saved");
    }
    let has_unsupported_probe = spec.readiness_probe.as_ref().is_some_and(|probe| {
        probe.grpc.is_some()
            || probe.http_get.as_ref().is_some_and(|http_get| http_get.scheme.as_deref() == Some("HTTPS"))
    });
    if has_unsupported_probe {
        field.report_error(Reason::Forbidden, "requires readinessProbe to use exec, tcpSocket or the scheme HTTP");
    }
}
