//! Subcommands that kubelet and kubectl execute in the runner container.

pub mod local;
pub mod probe;
pub mod relay;
