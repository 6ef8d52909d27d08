//! The SSH client configuration for `ssh guest-vm` in the runner's container.

use std::fs;

use anyhow::{Context, Result};
use bellows_protocol::guest_link::GUEST_ADDRESS;
use bellows_protocol::pod::SSH_KEYS_DIRECTORY;
use bellows_shared::names::{SSH_PRIVATE_KEY, SSH_PUBLIC_KEY};

pub fn read_public_key() -> Result<String> {
    let key_path = format!("{SSH_KEYS_DIRECTORY}/{SSH_PUBLIC_KEY}");
    fs::read_to_string(&key_path).with_context(|| format!("cannot read the VM's SSH key {key_path}"))
}

/// Host key checking is off, because only the guest is on the link. Connections are retried, because an image's own SSH
/// server may start late.
pub fn write_client_config(port: u16) -> Result<()> {
    let config = format!(
        "Host guest-vm
    HostName {GUEST_ADDRESS}
    Port {port}
    User root
    IdentityFile {SSH_KEYS_DIRECTORY}/{SSH_PRIVATE_KEY}
    IdentitiesOnly yes
    BatchMode yes
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    KexAlgorithms ^curve25519-sha256
    ConnectionAttempts 30
    ServerAliveInterval 5
    ServerAliveCountMax 60
    LogLevel ERROR
"
    );
    fs::write("/etc/ssh/ssh_config", config).context("cannot write /etc/ssh/ssh_config")
}
