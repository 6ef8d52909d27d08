//! The messages between `kubectl vm` and a runner.
//!
//! **Crosses versions**, because users upgrade the plugin independently. It has no fixtures.

pub mod image_config;
pub mod relay;
