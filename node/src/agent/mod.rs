//! The node agent, which configures a runner pod's network so that the runner needs no `NET_ADMIN`, and relays
//! hotplugged disks to it.
//!
//! It never enters a pod's network namespace. It acts only through descriptors that the runner opened there, so it
//! cannot be directed at another pod. Every request comes from a tenant and is untrusted.

mod descriptors;
mod disk_transfer;
mod interfaces;
mod ipv6;
mod netlink;
mod nftables;
mod request;
mod rulesets;
mod server;
mod worker_thread;

pub use self::descriptors::NetworkNamespace;
pub use self::server::{format_socket_directory, serve_pods};
