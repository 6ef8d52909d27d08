//! The reasons that appear in conditions and statuses. Their spellings are stored in the cluster and must not change.

use std::fmt;

macro_rules! define_reasons {
    ($($variant:ident = $spelling:literal,)*) => {
        /// The machine-readable part of a [`Cause`].
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($variant,)*
            /// Any other reason, such as one from kubelet, the scheduler or a runner. Construct it with `From`, which
            /// maps a known spelling to its variant, so that equal spellings compare equal.
            External(String),
        }

        impl Reason {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $spelling,)*
                    Self::External(spelling) => spelling,
                }
            }
        }

        impl From<&str> for Reason {
            fn from(spelling: &str) -> Self {
                match spelling {
                    $($spelling => Self::$variant,)*
                    _ => Self::External(spelling.into()),
                }
            }
        }
    };
}

define_reasons! {
    // VM readiness and the run's lifecycle.
    AsExpected = "AsExpected",
    Booting = "Booting",
    FreezeExpired = "FreezeExpired",
    GuestRunning = "GuestRunning",
    InvalidSpec = "InvalidSpec",
    InstancetypeNotFound = "InstancetypeNotFound",
    NamespaceTerminating = "NamespaceTerminating",
    NodeLost = "NodeLost",
    NotFound = "NotFound",
    Paused = "Paused",
    PreferenceNotFound = "PreferenceNotFound",
    ProbeFailing = "ProbeFailing",
    RebootLoop = "RebootLoop",
    RunnerUnreachable = "RunnerUnreachable",
    RunnerUnsupported = "RunnerUnsupported",
    SpecChanged = "SpecChanged",

    // Pod creation, scheduling and termination.
    Exited = "Exited",
    Failed = "Failed",
    FailedCreate = "FailedCreate",
    InitContainerFailed = "InitContainerFailed",
    NotScheduled = "NotScheduled",
    PodCreatePending = "CreationInDoubt",
    PodDeleted = "PodDeleted",
    PodFailed = "PodFailed",
    PodNotGuaranteed = "PodNotGuaranteed",
    PredecessorRunning = "PredecessorRunning",
    RunnerExited = "RunnerExited",
    Scheduled = "Scheduled",
    ShutdownTimedOut = "ShutdownTimedOut",

    // Reasons of kubelet, the container runtime and the scheduler that the controller matches on.
    Completed = "Completed",
    ErrImageNeverPull = "ErrImageNeverPull",
    ErrImagePull = "ErrImagePull",
    Error = "Error",
    ImagePullBackOff = "ImagePullBackOff",
    InvalidImageName = "InvalidImageName",
    OomKilled = "OOMKilled",
    Unschedulable = "Unschedulable",

    // Storage.
    DataVolumeError = "DataVolumeError",
    Detaching = "Detaching",
    DiskIoError = "DiskIoError",
    InvalidHoldersAnnotation = "InvalidHoldersAnnotation",
    Provisioning = "Provisioning",
    PvcInUse = "ClaimInUse",
    PvcNotFound = "ErrorPvcNotFound",
    VolumeFull = "VolumeFull",
    WaitingForVolumeBinding = "WaitingForVolumeBinding",

    // Overlay address allocation.
    AddressesExhausted = "AddressesExhausted",
    AllocationFailed = "AllocationFailed",
    NoAddressRanges = "NoAddressRanges",

    // Scaling.
    HotplugFailed = "HotplugFailed",
    HotplugUnsupported = "GuestIgnoresHotplug",
    InsufficientNodeResources = "NoRoomOnNode",
    MemoryInUse = "MemoryInUse",
    PodResizeFailed = "PodResizeFailed",
    PodResizeRejected = "PodResizeRefused",
    PodResizeUnsupported = "PodResizeUnsupported",
    Resized = "Resized",
    Resizing = "Resizing",
    RestartRequired = "RestartRequired",

    // Autoscaling.
    HighDemand = "HighDemand",
    InitialSize = "InitialSize",
    InvalidAnnotation = "InvalidAnnotation",
    LowDemand = "LowDemand",

    // Hibernation.
    Awake = "Awake",
    Hibernated = "Hibernated",
    HibernationDisabled = "HibernationDisabled",
    HibernationFailed = "HibernationFailed",
    WaitingForMemory = "WaitingForMemory",

    // Operations.
    AlreadyExecuted = "AlreadyExecuted",
    DumpFailed = "DumpFailed",
    Dumped = "Dumped",
    InvalidDumpPvc = "ClaimUnfit",
    NotRunning = "NotRunning",
    RunStrategy = "RunStrategy",
    Started = "Started",
    Stopped = "Stopped",
    Superseded = "Superseded",
    Timeout = "Timeout",

    // The `LiveMigratable` condition.
    DisksNotLiveMigratable = "DisksNotLiveMigratable",
    FeatureGateOff = "FeatureGateOff",
    HostDeviceNotLiveMigratable = "HostDeviceNotLiveMigratable",
    InterfaceNotLiveMigratable = "InterfaceNotLiveMigratable",
    Migratable = "Migratable",
    NotBooted = "NotBooted",

    // Migrations.
    Cancelled = "Cancelled",
    Migrated = "Migrated",
    Queued = "Queued",
    Scheduling = "Scheduling",
    SourceLost = "SourceLost",
    Stopping = "Stopping",
    Switching = "Switching",
    TargetFailed = "TargetFailed",
    TargetLost = "TargetLost",
    Transferring = "Transferring",
    Uncordoned = "Uncordoned",
    Waiting = "Waiting",
}

impl Default for Reason {
    /// The empty reason, for a Kubernetes status that has none.
    fn default() -> Self {
        Self::External(String::new())
    }
}

impl From<String> for Reason {
    fn from(spelling: String) -> Self {
        spelling.as_str().into()
    }
}

impl From<&String> for Reason {
    fn from(spelling: &String) -> Self {
        spelling.as_str().into()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// A machine-readable reason with a human-readable message, as in a Kubernetes condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
}

impl Cause {
    pub fn new(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

#[cfg(test)]
mod tests {
    use bellows_shared::vm::SHUTDOWN_TIMED_OUT;

    use super::*;

    #[test]
    fn spellings_parse_to_their_variant_and_round_trip() {
        for (spelling, expected_reason) in [
            ("CreationInDoubt", Reason::PodCreatePending),
            ("OOMKilled", Reason::OomKilled),
            (SHUTDOWN_TIMED_OUT, Reason::ShutdownTimedOut),
            ("Evicted", Reason::External("Evicted".into())),
            ("", Reason::default()),
        ] {
            assert_eq!(Reason::from(spelling), expected_reason);
            assert_eq!(expected_reason.to_string(), spelling);
        }
    }
}
