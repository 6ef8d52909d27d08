//! Renders pod manifests. Performs no I/O.

pub mod container;
pub mod helper;
pub mod limit_range;
pub mod metadata;
pub mod placement;
pub mod runner;
pub mod security;
mod service_mesh;
pub mod size;
mod volumes;
