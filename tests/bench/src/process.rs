//! The CPU and memory usage of a cluster process. The nodes share the host's kernel, so its `/proc` has all their
//! processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bellows_tests::environment::get_env_var;
use k8s_openapi::api::core::v1::Pod;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

pub struct Process(Pid);

impl Process {
    /// Finds the process of the pod's first container.
    pub fn from_pod(pod: &Pod) -> Self {
        Self::from_container(pod, &pod.spec.as_ref().unwrap().containers[0].name)
    }

    pub fn from_container(pod: &Pod, container_name: &str) -> Self {
        let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let container_id =
            statuses.find(|status| status.name == container_name).unwrap().container_id.as_ref().unwrap();
        let container_id = container_id.trim_start_matches("containerd://");
        Self::find_process(container_id, |process_directory| {
            fs::read_to_string(process_directory.join("cgroup")).is_ok_and(|cgroups| cgroups.contains(container_id))
        })
    }

    pub fn find_api_server() -> Self {
        let cluster_namespace = fs::read_link(get_env_var("BELLOWS_NETNS")).unwrap();
        Self::find_process("the API server", |process_directory| {
            fs::read_to_string(process_directory.join("comm"))
                .is_ok_and(|process_name| process_name == "kube-apiserver\n")
                && fs::read_link(process_directory.join("ns/net"))
                    .is_ok_and(|process_namespace| process_namespace == cluster_namespace)
        })
    }

    fn find_process(description: &str, predicate: impl Fn(&Path) -> bool) -> Self {
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let process = pids.map(|pid| Self(Pid::from_raw(pid))).find(|process| predicate(&process.get_proc_directory()));
        process.unwrap_or_else(|| panic!("no process found in /proc for {description}"))
    }

    pub fn get_proc_directory(&self) -> PathBuf {
        format!("/proc/{}", self.0).into()
    }

    /// Returns the total user and system CPU time of all threads.
    pub fn read_cpu_time(&self) -> Duration {
        let cpu_time = clock_getcpuclockid(self.0).and_then(|clock| clock.now());
        cpu_time.unwrap_or_else(|error| panic!("cannot read the CPU time of process {}: {error}", self.0)).into()
    }

    pub fn read_resident_mib(&self) -> f64 {
        self.read_status_mib("VmRSS:")
    }

    /// Returns the resident memory that is not file-backed.
    pub fn read_anonymous_mib(&self) -> f64 {
        self.read_status_mib("RssAnon:")
    }

    fn read_status_mib(&self, field_prefix: &str) -> f64 {
        let status_path = self.get_proc_directory().join("status");
        let status = fs::read_to_string(&status_path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", status_path.display()));
        let size_kib = status.lines().find_map(|line| line.strip_prefix(field_prefix)?.strip_suffix("kB")).unwrap();
        size_kib.trim().parse::<f64>().unwrap() / 1024.0
    }
}

/// Touches and frees `size_mib` of huge pages, which the kernel then reuses first.
///
/// If the host is itself a VM, its hypervisor may back a page only at its first use. That can cost ten times as much as
/// the measured work, and would apply only to a guest whose memory is new.
pub fn prefault_host_memory(size_mib: usize) {
    const PAGE_BYTES: usize = 4096;
    let mut memory = vec![0_u8; size_mib << 20];
    let offset = memory.as_ptr().align_offset(PAGE_BYTES);
    let pages = &mut memory[offset..];
    // SAFETY: the range is part of `memory`, and the advice does not change its content.
    unsafe { nix::libc::madvise(pages.as_mut_ptr().cast(), pages.len() - PAGE_BYTES, nix::libc::MADV_HUGEPAGE) };
    pages.iter_mut().step_by(PAGE_BYTES).for_each(|byte| *byte = 1);
    std::hint::black_box(memory);
}
