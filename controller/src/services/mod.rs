//! Services that VM workers call: address allocation, migration admission, Node reads and Secrets.

pub mod ipam;
pub mod migration_scheduler;
pub mod node_reader;
pub mod vm_secrets;
