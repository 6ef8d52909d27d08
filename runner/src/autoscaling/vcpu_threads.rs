//! The scheduler statistics of QEMU's vCPU threads, and the resident size of their process.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;

use super::cpu_demand::VcpuTimes;

const PAGE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct VcpuThreads {
    pub thread_ids: Vec<Pid>,
    schedstat_files: Vec<File>,
}

impl VcpuThreads {
    pub fn open(thread_ids: Vec<Pid>) -> Result<Self> {
        let open_file = |thread_id: &Pid| {
            let path = format!("/proc/{thread_id}/task/{thread_id}/schedstat");
            File::open(&path).with_context(|| format!("cannot open {path}"))
        };
        Ok(Self { schedstat_files: thread_ids.iter().map(open_file).collect::<Result<_>>()?, thread_ids })
    }

    /// Returns `None` if a thread has exited.
    pub fn read_times(&self) -> Option<Vec<VcpuTimes>> {
        self.schedstat_files.iter().map(read_schedstat).collect()
    }

    pub fn read_resident_bytes(&self) -> Option<u64> {
        let page_counts = fs::read_to_string(format!("/proc/{}/statm", self.thread_ids.first()?)).ok()?;
        Some(page_counts.split(' ').nth(1)?.parse::<u64>().ok()? * PAGE_BYTES)
    }
}

fn read_schedstat(file: &File) -> Option<VcpuTimes> {
    let mut buffer = [0; 64];
    let byte_count = file.read_at(&mut buffer, 0).ok()?;
    let mut durations = str::from_utf8(&buffer[..byte_count]).ok()?.split(' ').map(|field| field.parse().ok());
    let mut parse_duration = || durations.next()?.map(Duration::from_nanos);
    Some(VcpuTimes { run_time: parse_duration()?, wait_time: parse_duration()? })
}
