//! SSH for any image. Dropbear runs chrooted in the tools disk, and root's login shell there chroots into the guest's
//! root file system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::chroot;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context as _, Result};
use bellows_protocol::agent::{
    Bytes, File, FileVolume, Mount, ProcessContext, SSH_PORT, Source, TOOLS_DIRECTORY, WriteFiles,
};

use crate::process::DEFAULT_PATH;
use crate::tools_disk::get_tools_path;
use crate::{disk_writes, files, oom, throttle};

/// Root's home directory on the tools disk. `/etc/dropbear` is a symlink to it.
const HOME_DIRECTORY: &str = "run/ssh";
/// The workload's environment variables, which sessions inherit.
const ENVIRONMENT_FILE: &str = "run/environment.json";

pub struct Server(TcpListener);

impl Server {
    pub fn bind(authorized_key: &str, context: &ProcessContext) -> Result<Self> {
        fs::create_dir_all(get_tools_path(HOME_DIRECTORY).join(".ssh"))?;
        fs::write(get_tools_path(HOME_DIRECTORY).join(".ssh/authorized_keys"), authorized_key)?;
        fs::write(get_tools_path(ENVIRONMENT_FILE), serde_json::to_vec(&context.env)?)?;
        // The SFTP server rejects a user who has no entry in `/etc/passwd`.
        if !Path::new("/etc/passwd").exists() {
            disk_writes::write_etc_file("passwd", "root:x:0:0:root:/:\n")?;
        }
        Ok(Self(TcpListener::bind((Ipv4Addr::UNSPECIFIED, SSH_PORT))?))
    }

    /// Starts one Dropbear process per connection, so that an idle guest runs none.
    pub fn accept_connections(self) {
        for connection in self.0.incoming().flatten() {
            let _ = thread::Builder::new().spawn(|| {
                run_ssh_session(connection).map_err(|error| eprintln!("cannot run an SSH session: {error:#}"))
            });
        }
    }
}

fn run_ssh_session(connection: TcpStream) -> Result<()> {
    let connection = OwnedFd::from(connection);
    let mut dropbear_command = Command::new("/usr/sbin/dropbear");
    // inetd mode, generate a host key, no password logins, no message of the day.
    dropbear_command
        .args(["-i", "-R", "-s", "-m"])
        .stdin(connection.try_clone()?)
        .stdout(connection)
        .stderr(Stdio::null());
    oom::reset_oom_score(&mut dropbear_command);
    throttle::join_workload_cgroup(&mut dropbear_command);
    // SAFETY: the closure makes only system calls, which are safe after a fork.
    unsafe { dropbear_command.pre_exec(|| chroot(TOOLS_DIRECTORY).and_then(|()| std::env::set_current_dir("/"))) };
    dropbear_command.status()?;
    Ok(())
}

/// Writes `authorized_key`, and returns its mount at `/mnt/ssh`, where a NeonVM image's SSH server reads it.
pub fn publish_key_for_neonvm(authorized_key: &str) -> Result<Mount> {
    let disk_name = String::from("ssh-authorized-keys");
    let file = File { path: "authorized_keys".into(), mode: 0o644, content: Bytes(authorized_key.into()) };
    files::write_batch(WriteFiles { disk_name: disk_name.clone(), files: vec![file], is_first: true, is_last: true })?;
    let source = Source::Files(FileVolume { disk_name, ..FileVolume::default() });
    Ok(Mount { path: "/mnt/ssh".into(), read_only: true, source })
}

/// Root's login shell. `arguments` is empty or `-c COMMAND`.
pub fn exec_login_shell(arguments: &[OsString]) -> Result<!> {
    chroot("/proc/1/root").context("cannot chroot to /proc/1/root")?;
    let (home_directory, shell) = read_root_account();
    let mut session_command = match arguments {
        [_, subsystem] if subsystem == "/usr/lib/sftp-server" => build_sftp_command(),
        _ => {
            let mut session_command = Command::new(&shell);
            session_command.args(arguments);
            session_command
        }
    };
    let workload_env: BTreeMap<String, String> = serde_json::from_slice(&fs::read(get_tools_path(ENVIRONMENT_FILE))?)?;
    let search_path = workload_env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    session_command.envs(&workload_env).env("PATH", format!("{search_path}:{}", get_tools_path("applets").display()));
    Err(session_command.env("HOME", &home_directory).env("SHELL", &shell).current_dir(&home_directory).exec().into())
}

/// Returns root's home directory and shell from `/etc/passwd`, with fallbacks for those that the image lacks.
fn read_root_account() -> (PathBuf, PathBuf) {
    let passwd_content = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let root_entry = passwd_content.lines().find(|line| line.starts_with("root:")).unwrap_or_default();
    let get_path_field = |index| root_entry.split(':').nth(index).map(PathBuf::from).filter(|path| path.exists());
    let shell = get_path_field(6).filter(|shell| !shell.ends_with("nologin") && !shell.ends_with("false"));
    (get_path_field(5).unwrap_or_else(|| "/".into()), shell.unwrap_or_else(|| get_tools_path("applets/sh")))
}

/// The SFTP server runs in the image's root file system, with the tools disk's libraries.
fn build_sftp_command() -> Command {
    let library_directory = get_tools_path("usr/lib/x86_64-linux-gnu");
    let mut sftp_command = Command::new(library_directory.join("ld-linux-x86-64.so.2"));
    sftp_command.arg("--library-path").arg(library_directory).arg(get_tools_path("usr/lib/openssh/sftp-server"));
    sftp_command
}
