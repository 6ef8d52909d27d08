//! The guest's init process and agent.
//!
//! This is a multi-call binary: the tools disk links to it under the names that `main` matches.

mod agent;
mod boot;
mod clock;
mod console;
mod cpus;
mod disk_hotplug;
mod disk_writes;
mod disks;
mod files;
mod freeze;
mod huge_pages;
mod ipv6;
mod memory;
mod modules;
mod mounts;
mod network;
mod oom;
mod port;
mod process;
mod root;
mod ssh;
mod supervisor;
mod swap;
mod sysctl;
mod thrashing;
mod throttle;
mod tools_disk;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let mut arguments = env::args_os();
    let program_path = PathBuf::from(arguments.next().unwrap_or_default());
    let arguments: Vec<OsString> = arguments.collect();
    // A login shell's name starts with a hyphen.
    match program_path.file_name().unwrap_or_default().to_string_lossy().trim_start_matches('-') {
        "init" if std::process::id() == 1 => match boot::boot_guest()? {},
        "enter-guest" => match ssh::exec_login_shell(&arguments)? {},
        "load-module" => match modules::exec_modprobe(&arguments)? {},
        "resize-swap" => swap::resize_swap(&arguments),
        program_name => {
            bail!(
                "unknown program name {program_name:?}; expected init (as PID 1), enter-guest, \
                 load-module or resize-swap"
            )
        }
    }
}
