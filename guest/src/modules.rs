//! Kernel module loading. The initramfs has the boot drivers, and the tools disk has every module.
//!
//! The modules match only Bellows's own kernel. A custom kernel must have its drivers built in.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::chroot;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bellows_protocol::agent::TOOLS_DIRECTORY;
use nix::kmod::{ModuleInitFlags, finit_module};

use crate::tools_disk::get_tools_path;

const MODPROBE_PATH: &str = "usr/bin/load-module";

fn get_module_directory() -> Result<PathBuf> {
    Ok(Path::new("lib/modules").join(fs::read_to_string(get_tools_path("proc/sys/kernel/osrelease"))?.trim_end()))
}

/// Loads the initramfs's modules in name order, then deletes their files to free the memory.
pub fn load_boot_drivers() -> Result<()> {
    let module_paths = fs::read_dir(get_module_directory()?).into_iter().flatten().map(|entry| Ok(entry?.path()));
    let mut module_paths = module_paths.collect::<Result<Vec<_>>>()?;
    module_paths.sort();
    for module_path in module_paths {
        finit_module(File::open(&module_path)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("cannot load {}", module_path.display()))?;
    }
    Ok(fs::remove_dir_all("/lib/modules")?)
}

/// Points `kernel.modprobe` at the tools disk, so that the kernel loads further modules on demand.
pub fn enable_autoloading() -> Result<()> {
    if get_tools_path(get_module_directory()?).exists() {
        fs::write(
            get_tools_path("proc/sys/kernel/modprobe"),
            get_tools_path(MODPROBE_PATH).as_os_str().as_encoded_bytes(),
        )?;
    }
    Ok(())
}

/// NeonVM's images expect these drivers to be built in: ISO 9660, the ACPI power button and the KVM PTP clock.
pub fn load_neonvm_drivers() {
    load_modules(&["isofs", "button", "evdev", "ptp_kvm"]);
}

/// The SCSI drivers are not in the initramfs, so only a guest with a SCSI disk incurs their load time and memory usage.
pub fn load_scsi_drivers() {
    if !get_tools_path("sys/bus/virtio/drivers/virtio_scsi").exists() {
        load_modules(&["sd_mod", "virtio_scsi"]);
    }
}

fn load_modules(module_names: &[&str]) {
    let _ = Command::new(get_tools_path(MODPROBE_PATH)).arg("-qa").args(module_names).status();
}

pub fn exec_modprobe(arguments: &[OsString]) -> Result<!> {
    chroot(TOOLS_DIRECTORY)?;
    Err(Command::new("/usr/bin/busybox").arg("modprobe").args(arguments).current_dir("/").exec().into())
}
