//! The harness for end-to-end tests and benchmarks, which run on the cluster that `target/dev/env` describes.
//!
//! Harness functions panic on failure, and report the last observed state.

pub mod autoscaling;
pub mod bare_qemu;
pub mod cluster;
pub mod controller;
pub mod data_volume;
pub mod disks;
pub mod environment;
mod exec;
pub mod firewall;
pub mod hibernation;
pub mod http_proxy;
pub mod integrity_checker;
pub mod link_local;
pub mod migration;
pub mod network;
pub mod network_namespace;
mod operation;
pub mod pod_requests;
pub mod postgres;
pub mod qemu_processes;
pub mod registry;
pub mod release;
mod sandbox;
pub mod storage;
mod vm;
mod wait;
pub mod web;
pub mod webhook;

pub use exec::{Output, exec_in_container};
pub use operation::{create_operation, wait_for_operation};
pub use sandbox::{BUSYBOX_IMAGE, Sandbox};
pub use vm::{DEMO_DISK_IMAGE, Vm, build_vm_manifest};
pub use wait::{
    format_timeout_flag, get_timeout, poll_at_interval, run_with_timeout, wait_for_deletion, wait_for_object,
    wait_until,
};
