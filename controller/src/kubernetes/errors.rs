//! Classifies errors returned by the API server.

use kube::core::Status;

/// Returns true if a write failed only because it was planned from a stale object (HTTP 404 or 409).
pub fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(get_status_code(error), Some(404 | 409))
}

pub fn is_not_found<T>(result: &kube::Result<T>) -> bool {
    matches!(result, Err(kube::Error::Api(status)) if status.is_not_found())
}

/// The LimitRanger admission plugin reports its violations only in the message.
pub fn is_limit_range_violation(status: &Status) -> bool {
    status.code == 403 && [" per Container ", " per Pod "].iter().any(|text| status.message.contains(text))
}

/// Discards the response, and treats `NotFound` as success.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> anyhow::Result<()> {
    if is_not_found(&result) { Ok(()) } else { Ok(result.map(drop)?) }
}

pub fn get_status_code(error: &anyhow::Error) -> Option<u16> {
    get_api_status(error).map(|status| status.code)
}

/// Returns `None` if the error is not a response from the API server.
pub fn get_api_status(error: &anyhow::Error) -> Option<&Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

/// Returns the API server's message if it responded, and otherwise the error chain.
pub fn format_error(error: &anyhow::Error) -> String {
    get_api_status(error).map_or_else(|| format!("{error:#}"), |status| status.message.clone())
}
