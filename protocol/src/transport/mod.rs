//! The framing that every connection uses, and the limits on the text in its messages.
//!
//! **Crosses versions**, as part of the control protocol.

pub(crate) mod command;
pub mod descriptor_passing;
pub mod qmp;
pub mod text;
