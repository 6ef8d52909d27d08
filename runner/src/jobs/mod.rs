//! The commands that helper pods run.

pub mod dump;
pub mod import;
pub mod serve_disk;

use std::fs;

use anyhow::Result;
use bellows_protocol::pod::JOB_SPEC_ENV;
use bellows_protocol::text::{MAX_TERMINATION_TEXT_BYTES, truncate_middle};
use serde::de::DeserializeOwned;

use crate::environment::{TERMINATION_LOG_PATH, parse_json_variable};

/// Runs `job` with the spec from the environment, and returns the container's exit code. An error is written to the
/// termination log.
pub async fn run_job<Spec: DeserializeOwned>(job: impl AsyncFnOnce(Spec) -> Result<()>) -> i32 {
    let Err(error) = async { job(parse_json_variable(JOB_SPEC_ENV)?).await }.await else { return 0 };
    tracing::error!("{error:#}");
    let _ = fs::write(TERMINATION_LOG_PATH, truncate_middle(&format!("{error:#}"), MAX_TERMINATION_TEXT_BYTES));
    1
}
