//! Autoscaling, compared with manual resizes and with VMs that are fixed at their maximum size.

pub mod cpus;
pub mod idle;
pub mod memory;
mod plot;
pub mod postgres;

use std::time::Duration;

/// Returns a script that prints the guest's uptime before and after `script`.
fn add_timing(script: &str) -> String {
    format!("read start _ </proc/uptime; {script}; read end _ </proc/uptime; echo $start $end")
}

/// Parses a line that a script from [`add_timing`] has printed.
fn parse_timing(line: &str) -> Duration {
    let (start_text, end_text) = line.split_once(' ').unwrap_or_else(|| panic!("expected two uptimes, got {line:?}"));
    Duration::from_secs_f64(end_text.parse::<f64>().unwrap() - start_text.parse::<f64>().unwrap())
}
