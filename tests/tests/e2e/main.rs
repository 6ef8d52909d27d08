//! Tests that run concurrently on one cluster, each in its own namespace.

mod admission;
mod autoscaling;
mod boot;
mod concurrent_guest_detector;
mod data_volumes;
mod defaults;
mod deletion;
mod devices;
mod embedded_cluster;
mod examples;
mod guests;
mod ip_families;
mod kvm;
mod lifecycle;
mod limit_ranges;
mod migration;
mod networks;
mod node_agent;
mod operations;
mod plugin;
mod pvcs;
mod qcow2_differential;
mod release;
mod scaling;
mod start_failures;
mod vcpu_hotplug;
