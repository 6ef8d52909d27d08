//! How a run terminated: the runner container's termination message.

use std::fmt;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};

use crate::transport::text::{MAX_TERMINATION_TEXT_BYTES, truncate_middle};

/// Precedes the command's exit code in a termination message.
const COMMAND_EXIT_PREFIX: &str = "the guest's command exited with code ";
/// The whole text of [`Exit::from_guest_shutdown`]. Released runners write it, so it must not change.
const GUEST_SHUTDOWN_TEXT: &str = "the guest shut down";

/// A termination message, serialized as `Reason: text`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub reason: Reason,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The guest powered off without a shutdown request, or its command exited with 0.
    PoweredOff,
    /// The guest shut down because the pod received SIGTERM.
    ShutDown,
    GuestPanicked,
    CommandFailed,
    /// The guest's kernel killed its command, or a process that the command needs, for lack of memory.
    GuestOutOfMemory,
    /// QEMU crashed or was killed after the guest had started.
    #[serde(rename = "QemuDied")]
    QemuCrashed,
    /// KVM could not execute one of the guest's instructions.
    KvmInternalError,
    /// The guest caused an unrecoverable run state, such as `suspended`.
    UnsupportedRunState,
    /// The saved state of a hibernated guest was modified or truncated.
    SavedStateCorrupted,
    /// A hibernated guest could not be restored for another reason.
    WakeFailed,
    /// The guest never started, for example because of an invalid image.
    StartFailed,
    /// The guest runs in a migration's target now.
    Migrated,
    /// The runner was a migration's target, and never ran the guest.
    #[serde(rename = "NeverArrived")]
    MigrationNotReceived,
}

impl Exit {
    pub fn new(reason: Reason, text: impl fmt::Display) -> Self {
        Self { reason, text: truncate_middle(&format!("{text:#}"), MAX_TERMINATION_TEXT_BYTES) }
    }

    /// The exit of a guest that had started, and shut down on request.
    pub fn from_guest_shutdown() -> Self {
        Self::new(Reason::ShutDown, GUEST_SHUTDOWN_TEXT)
    }

    /// False for a [`Reason::ShutDown`] of a runner that was stopped before its guest started.
    pub fn is_guest_shutdown(&self) -> bool {
        self.reason == Reason::ShutDown && self.text == GUEST_SHUTDOWN_TEXT
    }

    /// The exit of a run whose guest's command exited with `exit_code`.
    pub fn from_command_exit(exit_code: i32, is_out_of_memory: bool) -> Self {
        let (reason, message_suffix) = match (exit_code, is_out_of_memory) {
            (0, _) => (Reason::PoweredOff, ""),
            (_, false) => (Reason::CommandFailed, ""),
            (_, true) => (Reason::GuestOutOfMemory, " after the guest ran out of memory"),
        };
        Self::new(reason, format!("{COMMAND_EXIT_PREFIX}{exit_code}{message_suffix}"))
    }

    /// The `exit_code` that was passed to [`Self::from_command_exit`].
    pub fn get_command_exit_code(&self) -> Option<i32> {
        self.text.strip_prefix(COMMAND_EXIT_PREFIX)?.split(' ').next()?.parse().ok()
    }
}

impl Reason {
    /// Whether the runner exits with 0.
    pub fn is_success(self) -> bool {
        matches!(self, Self::PoweredOff | Self::ShutDown | Self::Migrated)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.reason, self.text)
    }
}

impl FromStr for Exit {
    type Err = Error;

    fn from_str(message: &str) -> Result<Self, Error> {
        let (reason, text) = message.split_once(": ").unwrap_or((message, ""));
        Ok(Self { reason: Reason::deserialize(reason.into_deserializer())?, text: text.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiline_message_round_trips() {
        let exit = Exit::new(Reason::QemuCrashed, "qemu: first\nqemu: second");
        assert_eq!(exit.to_string().parse(), Ok(exit));
    }

    #[test]
    fn a_commands_exit_code_is_parsed_from_the_message() {
        for (exit_code, is_out_of_memory, reason) in
            [(0, true, Reason::PoweredOff), (3, false, Reason::CommandFailed), (137, true, Reason::GuestOutOfMemory)]
        {
            let exit: Exit = Exit::from_command_exit(exit_code, is_out_of_memory).to_string().parse().unwrap();
            assert_eq!((exit.reason, exit.get_command_exit_code()), (reason, Some(exit_code)));
        }
        assert_eq!(Exit::new(Reason::PoweredOff, "the guest powered off").get_command_exit_code(), None);
    }

    #[test]
    fn a_long_message_fits_the_termination_log() {
        let message = Exit::new(Reason::UnsupportedRunState, format!("{}: cause", "日".repeat(10_000))).to_string();
        assert!(message.len() <= 4096 && message.ends_with(": cause"), "the message has {} bytes", message.len());
    }

    #[test]
    fn a_message_without_a_reason_is_rejected() {
        assert!("exec failed: no such file".parse::<Exit>().is_err());
    }
}
