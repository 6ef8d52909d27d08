//! Invokes the OOM killer when the guest thrashes.
//!
//! The kernel invokes it only when reclaim fails. A guest that has no memory left for the page cache instead evicts and
//! reloads its programs' text, which counts as progress, and can stay unresponsive indefinitely.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::memory::{self, Counters, VMSTAT_PATH};
use crate::tools_disk::get_tools_path;

const PRESSURE_PATH: &str = "proc/pressure/memory";
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// The OOM killer is invoked after this many consecutive thrashing samples.
const THRASHING_SAMPLE_COUNT: usize = 5;
/// The fraction of a thrashing sample in which a task was stalled on memory.
const MIN_STALL_FRACTION: f64 = 0.4;
/// With more available memory, a stall is slow I/O on a working set that exceeds the page cache.
const MAX_AVAILABLE_BYTES: u64 = 8 << 20;
/// With fewer major page faults, a stall is reclaim for sequential I/O, which makes progress.
const MIN_MAJOR_FAULT_COUNT: u64 = 10;

#[derive(Debug)]
struct Sample {
    stall_fraction: f64,
    major_fault_count: u64,
    available_bytes: u64,
}

impl Sample {
    fn is_thrashing(&self) -> bool {
        self.stall_fraction >= MIN_STALL_FRACTION
            && self.available_bytes <= MAX_AVAILABLE_BYTES
            && self.major_fault_count >= MIN_MAJOR_FAULT_COUNT
    }
}

/// Sleeps while the guest has no memory pressure. Returns `Ok` if its kernel has no pressure stall information.
pub fn monitor_memory_pressure() -> Result<()> {
    let mut trigger_file = match File::options().read(true).write(true).open(get_tools_path(PRESSURE_PATH)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        result => result?,
    };
    let stall_threshold = SAMPLE_INTERVAL.mul_f64(MIN_STALL_FRACTION);
    trigger_file
        .write_all(format!("some {} {}\0", stall_threshold.as_micros(), SAMPLE_INTERVAL.as_micros()).as_bytes())?;
    loop {
        match poll(&mut [PollFd::new(trigger_file.as_fd(), PollFlags::POLLPRI)], PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        if (0..THRASHING_SAMPLE_COUNT).all(|_| measure_sample().is_ok_and(|sample| sample.is_thrashing())) {
            eprintln!("the guest has no available memory and is thrashing; invoking the OOM killer");
            let sysrq_path = get_tools_path("proc/sysrq-trigger");
            fs::write(&sysrq_path, "f").with_context(|| format!("cannot write {}", sysrq_path.display()))?;
        }
    }
}

fn measure_sample() -> Result<Sample> {
    let (start_time, start_stall_time) = (Instant::now(), read_stall_time()?);
    let start_fault_count = read_major_fault_count()?;
    sleep(SAMPLE_INTERVAL);
    let major_fault_count = read_major_fault_count()?.saturating_sub(start_fault_count);
    let stall_fraction = read_stall_time()?.saturating_sub(start_stall_time).div_duration_f64(start_time.elapsed());
    Ok(Sample { stall_fraction, major_fault_count, available_bytes: memory::read_available_bytes()? })
}

fn read_major_fault_count() -> Result<u64> {
    Counters::read_file(get_tools_path(VMSTAT_PATH))?.get_value("pgmajfault")
}

fn read_stall_time() -> Result<Duration> {
    let pressure_path = get_tools_path(PRESSURE_PATH);
    parse_stall_time(&fs::read_to_string(&pressure_path)?)
        .with_context(|| format!("cannot parse {}", pressure_path.display()))
}

/// Returns the total time in which at least one task was stalled, which is on the first line.
fn parse_stall_time(pressure_text: &str) -> Option<Duration> {
    pressure_text.lines().next()?.split_once("total=")?.1.parse().ok().map(Duration::from_micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thrashing_requires_a_stall_major_faults_and_exhausted_memory() {
        for (stall_fraction, major_fault_count, available_mib, is_thrashing_expected) in
            [(0.9, 200, 0, true), (0.9, 200, 100, false), (0.05, 200, 0, false), (0.9, 2, 0, false)]
        {
            let sample = Sample { stall_fraction, major_fault_count, available_bytes: available_mib << 20 };
            assert_eq!(sample.is_thrashing(), is_thrashing_expected, "{sample:?}");
        }
    }

    #[test]
    fn stall_time_is_parsed_from_the_some_line() {
        let pressure_text = "some avg10=1.00 avg60=0.00 avg300=0.00 total=2500\nfull avg10=0.00 total=7\n";
        assert_eq!(parse_stall_time(pressure_text), Some(Duration::from_micros(2500)));
    }
}
