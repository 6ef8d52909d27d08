//! Creates a new cluster's directory: a root directory for each machine, and the administrator's credentials.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::Result;

use super::handle::Cluster;
use super::ip_family::IpFamily;
use super::machine::Machine;
use super::pki::{CertificateAuthority, Identity};
use super::{components, vm_nodes};
use crate::cache::{compute_short_digest, write_file};
use crate::node_software::NODE_SOFTWARE;
use crate::{debian, kubernetes};

pub fn create_cluster_directory(cluster: &Cluster, has_vm_nodes: bool, ip_family: IpFamily) -> Result<()> {
    let vm_kernel = has_vm_nodes.then(|| vm_nodes::fetch_software(&cluster.cache)).transpose()?;
    let debian_root = match &vm_kernel {
        Some(kernel) => kernel.root.clone(),
        None => debian::fetch_root(&cluster.cache, &NODE_SOFTWARE)?.directory,
    };
    let program_directory = kubernetes::fetch_programs(&cluster.cache)?;

    fs::create_dir_all(cluster.get_software_directory())?;
    // The keys in this directory allow running a privileged pod, which is equivalent to root on the host.
    fs::set_permissions(&cluster.directory, Permissions::from_mode(0o700))?;
    symlink(&debian_root, cluster.get_software_directory().join("debian"))?;
    symlink(program_directory, cluster.get_program_directory())?;
    fs::create_dir(cluster.get_shared_directory())?;
    write_file(&cluster.get_ip_family_path(), ip_family.to_string())?;
    write_file(&cluster.get_kubeconfig_path(), "")?;
    fs::set_permissions(cluster.get_kubeconfig_path(), Permissions::from_mode(0o600))?;

    let authority = CertificateAuthority::new()?;
    authority.issue_certificate(
        &cluster.directory,
        "admin",
        &Identity { user: "admin", group: Some("system:masters"), hosts: &[] },
    )?;
    for machine in Machine::ALL {
        let root_directory = cluster.get_root_directory(machine);
        create_root_directory(machine, &root_directory, ip_family)?;
        fs::copy(debian_root.join("etc/protocols"), root_directory.join("etc/protocols"))?;
        components::write_configuration(machine, &root_directory, &authority, has_vm_nodes, ip_family)?;
    }
    if let Some(kernel) = vm_kernel {
        vm_nodes::write_boot_files(cluster, &kernel)?;
        vm_nodes::nfs::configure_server(
            &cluster.get_root_directory(Machine::ControlPlane),
            &debian_root,
            &cluster.get_shared_directory(),
        )?;
    }
    Ok(())
}

fn create_root_directory(machine: Machine, root_directory: &Path, ip_family: IpFamily) -> Result<()> {
    fs::create_dir_all(root_directory.join("var/log"))?;
    symlink("../run", root_directory.join("var/run"))?;
    for directory_name in debian::MERGED_DIRECTORIES {
        symlink(Path::new("usr").join(directory_name), root_directory.join(directory_name))?;
    }
    write_file(&root_directory.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n")?;
    write_file(&root_directory.join("etc/group"), "root:x:0:\n")?;
    let host_lines = ip_family.format_values(|version| format!("{} {machine}\n", machine.get_address(version)));
    write_file(&root_directory.join("etc/hosts"), format!("127.0.0.1 localhost\n{}", host_lines.concat()))?;
    write_file(&root_directory.join("etc/resolv.conf"), "")?;
    write_file(&root_directory.join("etc/os-release"), "PRETTY_NAME=\"Bellows embedded cluster\"\n")?;
    write_file(
        &root_directory.join("etc/machine-id"),
        format!("{:0>32}\n", compute_short_digest(machine.to_string().as_bytes())),
    )
}
