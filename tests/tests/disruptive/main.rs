//! Tests that disrupt the whole cluster, and therefore run one at a time.

mod addresses;
mod autoscaling;
mod certificates;
mod controller;
mod devices;
mod drain;
mod embedded_cluster;
mod faults;
mod hardware;
mod hibernation;
mod hotplug;
mod installation;
mod kubevirt_conversion;
mod kvm;
mod migration;
mod nodes;
mod proxy;
mod resources;
mod settings;
mod webhook;
