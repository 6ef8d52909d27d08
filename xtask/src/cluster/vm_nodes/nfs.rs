//! `/shared` on VM nodes: an NFS export of the control plane, so that each node has its own cache and locks are remote.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::mount::{MsFlags, mount};

use crate::cache::write_file;
use crate::cluster::machine::Machine;
use crate::process::retry_until_ok;

pub const SERVER_COMMAND_LINE: &str = "ganesha.nfsd -F -L STDERR -f /etc/ganesha.conf -p /run/ganesha.pid";

/// Tests also change the exported directory from the host, so the server caches neither attributes nor listings.
const SERVER_CONFIG: &str = "\
NFS_CORE_PARAM {
    Protocols = 4; Enable_UDP = false; Enable_RQUOTA = false; Bind_Addr = 0.0.0.0; Allow_Set_Io_Flusher_Fail = true;
}
NFSv4 { Graceless = true; Only_Numeric_Owners = true; Lease_Lifetime = 30; RecoveryRoot = /var/lib/ganesha; }
NFS_KRB5 { Active_krb5 = false; }
MDCACHE { Dir_Chunk = 0; }
EXPORT {
    Export_Id = 1; Path = /shared; Pseudo = /; Protocols = 4; Access_Type = RW; Squash = None; SecType = sys;
    Attr_Expiration_Time = 0;
    FSAL { Name = VFS; }
}
EXPORT {
    Export_Id = 2; Path = /shared/squashed; Pseudo = /squashed; Protocols = 4; Access_Type = RW; Squash = Root;
    Anonymous_Uid = 65534; Anonymous_Gid = 65534; SecType = sys; Attr_Expiration_Time = 0;
    FSAL { Name = VFS; }
}
";
/// The subdirectory of `/shared` that is exported with `root_squash`.
const ROOT_SQUASH_DIRECTORY: &str = "squashed";

pub fn configure_server(control_plane_root: &Path, debian_root: &Path, shared_directory: &Path) -> Result<()> {
    let squashed_directory = shared_directory.join(ROOT_SQUASH_DIRECTORY);
    std::fs::create_dir(&squashed_directory)?;
    std::fs::set_permissions(squashed_directory, PermissionsExt::from_mode(0o777))?;
    std::fs::copy(debian_root.join("etc/netconfig"), control_plane_root.join("etc/netconfig"))?;
    std::os::unix::fs::symlink("/proc/self/mounts", control_plane_root.join("etc/mtab"))?;
    std::fs::create_dir_all(control_plane_root.join("var/lib/ganesha"))?;
    write_file(&control_plane_root.join("etc/ganesha.conf"), SERVER_CONFIG)
}

pub fn mount_shared_directory(node: Machine) -> Result<()> {
    let server_address = Machine::ControlPlane.get_management_address();
    let mount_options =
        format!("vers=4.2,addr={server_address},clientaddr={},lookupcache=positive", node.get_management_address());
    retry_until_ok(&format!("the NFS mount of {server_address}:/"), Duration::from_secs(60), || {
        Ok(mount(
            Some(&*format!("{server_address}:/")),
            "/shared",
            Some("nfs4"),
            MsFlags::empty(),
            Some(&*mount_options),
        )?)
    })
}
