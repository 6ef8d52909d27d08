//! The protocol between a runner and its node's agent. It crosses versions: a runner outlives the agent's upgrades.

pub mod guest_link;
pub mod node_agent;
pub mod tun;
