//! PID 1 of a VM's pod, and the other programs in the runner's image.
//!
//! Each layer imports only from itself and the layers below it, without cycles:
//!
//! ```text
//! supervisor, jobs, commands               entry points; `supervisor` starts a VM and connects its components
//! autoscaling, hibernation                 measure the guest's demand; save and restore an idle guest
//! state_transfer, guest_agent, hotplug     features of a running VM
//! server                                   the control port, and TLS to the VM's other pods
//! vm                                       the state machine, and the handle to it
//! machine                                  from the run configuration to a machine description
//! storage, network, images, registry, qemu
//! ```

mod autoscaling;
mod commands;
mod environment;
mod guest_agent;
mod hibernation;
mod hotplug;
mod images;
mod jobs;
mod machine;
mod network;
mod node_agent;
pub mod qemu;
mod registry;
mod server;
mod state_transfer;
mod storage;
mod subprocess;
mod supervisor;
mod vm;

pub use crate::commands::local::LocalCommand;
pub use crate::commands::probe::probe_guest;
pub use crate::commands::relay::RelayCommand;
pub use crate::jobs::dump::write_dump;
pub use crate::jobs::import::{import_disk, qcow2_sorter};
pub use crate::jobs::run_job;
pub use crate::jobs::serve_disk::serve_disk;
pub use crate::machine::emulation::calibrate_emulator;
pub use crate::network::tap;
pub use crate::supervisor::run_vm;
