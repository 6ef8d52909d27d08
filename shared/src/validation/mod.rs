//! Validation of virtual machines and the related kinds, as pure functions.
//!
//! A valid spec yields a valid pod and a valid QEMU command line. Each part of the spec has one module of rules, which
//! reports all its errors to a [`field::Field`].

pub mod access;
mod autoscaling;
mod containers;
mod cpu_and_devices;
pub mod data_volumes;
mod decode;
mod disks;
mod error;
mod field;
mod guest;
mod hibernation;
mod instancetype_references;
pub mod instancetypes;
pub mod migrations;
mod networks;
mod placement;
pub mod pod_security;
mod policy;
mod ports;
mod probe;
mod resources;
mod secrets;
mod settings;
mod sizes;
mod spec_size;
mod syntax;
mod unsupported_fields;
mod update;
mod virtual_machine;

pub use decode::{DecodedSpec, decode_spec};
pub use disks::{MAX_DISKS, MAX_NAME_BYTES as MAX_DISK_NAME_BYTES};
pub use error::{Reason, ValidationError, ValidationErrors};
pub use networks::MAX_NETWORKS;
pub use spec_size::MAX_SPEC_BYTES;
pub use syntax::MAX_PATH_BYTES;
pub use update::{find_new_errors, list_warnings};
pub use virtual_machine::{validate_hotplug, validate_stored_spec, validate_vm};
