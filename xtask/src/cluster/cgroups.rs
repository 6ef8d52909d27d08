//! A machine's cgroups, which are the roots of its cgroup namespace.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::MsFlags;

use super::mounts::mount_file_system;
use crate::cache::write_file;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The controllers that kubelet requires.
const REQUIRED_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

pub enum Hierarchies {
    V1(Vec<Hierarchy>),
    V2,
}

#[derive(Debug, PartialEq)]
pub struct Hierarchy {
    /// The controller names in the kernel's format: `cpu,cpuacct` or `name=systemd`.
    controllers: String,
    current_cgroup: String,
}

impl Hierarchy {
    fn get_mount_point(&self) -> PathBuf {
        Path::new(CGROUP_ROOT).join(self.controllers.trim_start_matches("name="))
    }
}

impl Hierarchies {
    pub fn from_host() -> Result<Self> {
        if Path::new(CGROUP_ROOT).join("cgroup.controllers").exists() {
            return Ok(Self::V2);
        }
        let hierarchies = parse_v1_hierarchies(&fs::read_to_string("/proc/self/cgroup")?);
        Ok(Self::V1(hierarchies.into_iter().filter(|hierarchy| hierarchy.get_mount_point().exists()).collect()))
    }

    /// Returns the paths of the cgroup `cgroup_name`. In v1 it is nested in the caller's cgroup, whose limits then
    /// apply. In v2 a cgroup with processes cannot delegate controllers, so it is created under the root.
    pub fn get_cgroup_paths(&self, cgroup_name: &str) -> Vec<PathBuf> {
        let Self::V1(hierarchies) = self else { return vec![Path::new(CGROUP_ROOT).join(cgroup_name)] };
        let get_parent_path = |hierarchy: &Hierarchy| {
            let current_path = hierarchy.get_mount_point().join(&hierarchy.current_cgroup);
            // In a container, the caller's cgroup may be mounted as the root.
            if current_path.exists() { current_path } else { hierarchy.get_mount_point() }
        };
        hierarchies.iter().map(|hierarchy| get_parent_path(hierarchy).join(cgroup_name)).collect()
    }

    /// Creates `cgroup_paths` and moves this process into them.
    pub fn join_cgroups(&self, cgroup_paths: &[PathBuf]) -> Result<()> {
        if let Self::V2 = self {
            delegate_controllers(REQUIRED_CONTROLLERS)?;
        }
        for cgroup_path in cgroup_paths {
            fs::create_dir_all(cgroup_path).with_context(|| format!("cannot create {}", cgroup_path.display()))?;
            for file_name in ["cpuset.cpus", "cpuset.mems"] {
                if let (Self::V1(_), Ok(value)) = (self, fs::read(cgroup_path.with_file_name(file_name))) {
                    write_file(&cgroup_path.join(file_name), value)?;
                }
            }
            write_file(&cgroup_path.join("cgroup.procs"), "0")?;
        }
        Ok(())
    }

    /// Mounts the hierarchies inside a machine.
    pub fn mount_hierarchies(&self) -> Result<()> {
        let Self::V1(hierarchies) = self else {
            mount_file_system("cgroup2", Path::new(CGROUP_ROOT), MsFlags::empty(), "")?;
            write_file(&Path::new(CGROUP_ROOT).join("init/cgroup.procs"), "0")?;
            return delegate_controllers(
                fs::read_to_string(Path::new(CGROUP_ROOT).join("cgroup.controllers"))?.split_whitespace(),
            );
        };
        mount_file_system("tmpfs", Path::new(CGROUP_ROOT), MsFlags::empty(), "mode=755")?;
        for hierarchy in hierarchies {
            let Hierarchy { controllers, .. } = hierarchy;
            let mount_options =
                if controllers.starts_with("name=") { &format!("none,{controllers}") } else { controllers };
            mount_file_system("cgroup", &hierarchy.get_mount_point(), MsFlags::empty(), mount_options)?;
            for controller in controllers.split(',').filter(|controller_name| controller_name != controllers) {
                symlink(controllers, Path::new(CGROUP_ROOT).join(controller))?;
            }
        }
        Ok(())
    }
}

fn delegate_controllers<'a>(controllers: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let subtree_control: String = controllers.into_iter().map(|controller| format!("+{controller} ")).collect();
    write_file(&Path::new(CGROUP_ROOT).join("cgroup.subtree_control"), subtree_control)
}

fn parse_v1_hierarchies(proc_self_cgroup: &str) -> Vec<Hierarchy> {
    let parse_line = |line: &str| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(":/")?;
        (!controllers.is_empty()).then(|| Hierarchy { controllers: controllers.into(), current_cgroup: cgroup.into() })
    };
    proc_self_cgroup.lines().filter_map(parse_line).collect()
}

pub fn find_missing_controllers() -> Result<Vec<&'static str>> {
    let available_controllers = match Hierarchies::from_host()? {
        Hierarchies::V1(hierarchies) => {
            hierarchies.iter().map(|hierarchy| hierarchy.controllers.replace(',', " ") + " ").collect()
        }
        Hierarchies::V2 => fs::read_to_string(Path::new(CGROUP_ROOT).join("cgroup.controllers"))?,
    };
    Ok(REQUIRED_CONTROLLERS
        .into_iter()
        .filter(|required_controller| {
            !available_controllers.split_whitespace().any(|controller_name| controller_name == *required_controller)
        })
        .collect())
}

/// Removes `cgroup_path` and its descendants. Fails while any of them contains a process.
pub fn remove_cgroup(cgroup_path: &Path) -> Result<()> {
    let entries = match fs::read_dir(cgroup_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_cgroup(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup_path).with_context(|| format!("cannot remove {}", cgroup_path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_v1_returns_comounted_and_named_hierarchies_but_not_unified() {
        let hierarchies = parse_v1_hierarchies("3:cpu,cpuacct:/user.slice/a:b\n1:name=systemd:/\n0::/init.scope\n");
        let cgroups: Vec<_> =
            hierarchies.iter().map(|hierarchy| hierarchy.get_mount_point().join(&hierarchy.current_cgroup)).collect();
        assert_eq!(cgroups, ["/sys/fs/cgroup/cpu,cpuacct/user.slice/a:b", "/sys/fs/cgroup/systemd"].map(Path::new));
    }
}
