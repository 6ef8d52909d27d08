//! Hibernation under faults.

mod kills;
mod outage;
