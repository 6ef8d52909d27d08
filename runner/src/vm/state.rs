//! The VM's lifecycle states, and the pure function that accepts or rejects a request in each of them.
//!
//! ```text
//!                          ┌─ BeginSave ─▶ Saving ─ FinishSave ─▶ Hibernated
//!                          │                 └─ BeginRollback ─┐     │
//!  Starting ── Start ─────┐│ ┌────────────── Wake ─────────────┼─────┘
//!                         ▼│ ▼                                 │
//!  Incoming ─ TakeOver ─▶ Active ── ShutDown ──▶ ShuttingDown  │
//!                         │    ▲                               │
//!           BeginMigration│    └───── FinishRollback ─────┐    │
//!                         ▼                               │    ▼
//!                        Outgoing ── BeginRollback ─▶ RollingBack
//!                         │    ▲
//!               Relinquish│    │ConfirmTargetNeverRan
//!                         ▼    │
//!                       Relinquished
//! ```
//!
//! These requests leave the state unchanged:
//!
//! | State | Requests |
//! |---|---|
//! | `Active`, `ShuttingDown` | `Pause`, `Resume`, `RetryDiskIo`, `Dump` |
//! | `ShuttingDown` | `ResumeForShutdown` |
//! | `RollingBack` | `ResumeForRollback`, `PauseForRollback` |
//!
//! The state determines which requests this pod accepts. Whether the vCPUs execute is QEMU's run state, which QEMU
//! also changes autonomously: on a disk error, during a dump, and at the end of a migration.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifecycleState {
    /// QEMU is being set up for a guest that boots in this pod.
    Starting,
    /// This pod is a migration target, and has not received the source's `Run` command.
    Incoming,
    /// This pod owns the guest, which is running or paused.
    Active,
    /// Like `Active`, but no migration can begin.
    ShuttingDown,
    /// The guest's state is being sent to a migration target.
    Outgoing,
    /// The target may be running the guest. A successful migration's source exits in this state.
    Relinquished,
    /// A migration or a save failed, and the guest's previous run state is being restored.
    RollingBack,
    /// The guest is paused, and its state is being written to a file.
    Saving,
    /// The guest exists only as its saved state, which a new QEMU may be loading.
    Hibernated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Starts a guest that boots in this pod, or leaves it paused.
    Start {
        should_run: bool,
    },
    /// Takes ownership of a migrated guest, on the source's `Run` command.
    TakeOver {
        should_run: bool,
    },
    /// A control client's `stop`.
    Pause,
    /// A control client's `cont`.
    Resume,
    /// Resumes a guest in run state `io-error`, which retries the failed request.
    RetryDiskIo {
        node_name: String,
        should_reacquire_locks: bool,
    },
    /// Checks whether a memory dump may begin. QEMU pauses and resumes the guest for it.
    Dump,
    ShutDown,
    /// Resumes the guest so that it can handle a shutdown request.
    ResumeForShutdown,
    BeginMigration,
    /// Must be accepted before the `Run` command is sent to the target.
    Relinquish,
    /// Requires proof that the target has not run the guest and never will.
    ConfirmTargetNeverRan,
    BeginRollback,
    ResumeForRollback,
    PauseForRollback,
    FinishRollback,
    BeginSave,
    /// Requires that the whole state is on disk.
    FinishSave,
    /// Requires that the whole state has been authenticated and loaded.
    Wake,
}

/// The QMP commands that an accepted request causes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// `stop`, with no timeout.
    Stop,
    /// `cont`, with no timeout.
    Continue,
    /// `stop` or `cont` for a control client, which also updates `is_pause_requested`.
    SetPaused(bool),
    /// `cont`, which also clears `is_pause_requested`.
    ContinueForShutdown,
    /// `cont`, if the run state is still `io-error`.
    RetryDiskIo { node_name: String, should_reacquire_locks: bool },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Transition {
    pub next_state: LifecycleState,
    pub action: Option<Action>,
}

/// The request had no effect: neither the state nor QEMU has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Migrating,
    Hibernated,
    PauseRequested,
    /// QEMU was not in run state `io-error` when the retry was executed.
    NoDiskError,
    InvalidState(LifecycleState),
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Migrating => write!(formatter, "the guest is migrating"),
            Self::Hibernated => write!(formatter, "the guest is hibernated"),
            Self::PauseRequested => write!(formatter, "a control client has paused the guest"),
            Self::NoDiskError => write!(formatter, "the guest is not in run state io-error"),
            Self::InvalidState(state) => write!(formatter, "the request is invalid in VM state {state:?}"),
        }
    }
}

impl std::error::Error for Rejection {}

impl Request {
    /// Whether accepting the request can cause an [`Action`].
    pub fn may_send_commands(&self) -> bool {
        match self {
            Self::Start { .. }
            | Self::TakeOver { .. }
            | Self::Pause
            | Self::Resume
            | Self::RetryDiskIo { .. }
            | Self::ResumeForShutdown
            | Self::ResumeForRollback
            | Self::PauseForRollback
            | Self::BeginSave
            | Self::Wake => true,
            Self::Dump
            | Self::ShutDown
            | Self::BeginMigration
            | Self::Relinquish
            | Self::ConfirmTargetNeverRan
            | Self::BeginRollback
            | Self::FinishRollback
            | Self::FinishSave => false,
        }
    }
}

/// `is_pause_requested` is true if a control client paused the guest while it was in run state `io-error`.
pub fn decide_transition(
    state: LifecycleState,
    is_pause_requested: bool,
    request: Request,
) -> Result<Transition, Rejection> {
    use LifecycleState::{
        Active, Hibernated, Incoming, Outgoing, Relinquished, RollingBack, Saving, ShuttingDown, Starting,
    };

    let (next_state, action) = match (state, request) {
        (Starting, Request::Start { should_run }) | (Incoming, Request::TakeOver { should_run }) => {
            (Active, should_run.then_some(Action::Continue))
        }

        (Active | ShuttingDown, Request::Pause) => (state, Some(Action::SetPaused(true))),
        (Active | ShuttingDown, Request::Resume) => (state, Some(Action::SetPaused(false))),
        (Active | ShuttingDown, Request::RetryDiskIo { .. }) if is_pause_requested => {
            return Err(Rejection::PauseRequested);
        }
        (Active | ShuttingDown, Request::RetryDiskIo { node_name, should_reacquire_locks }) => {
            (state, Some(Action::RetryDiskIo { node_name, should_reacquire_locks }))
        }
        (Active | ShuttingDown, Request::Dump) => (state, None),

        (Active | ShuttingDown, Request::ShutDown) => (ShuttingDown, None),
        (ShuttingDown, Request::ResumeForShutdown) => (state, Some(Action::ContinueForShutdown)),

        (Active, Request::BeginMigration) => (Outgoing, None),
        (Outgoing, Request::Relinquish) => (Relinquished, None),
        (Relinquished, Request::ConfirmTargetNeverRan) => (Outgoing, None),
        (Outgoing | Saving, Request::BeginRollback) => (RollingBack, None),
        (RollingBack, Request::ResumeForRollback) => (state, Some(Action::Continue)),
        (RollingBack, Request::PauseForRollback) => (state, Some(Action::Stop)),
        (RollingBack, Request::FinishRollback) => (Active, None),

        (Active, Request::BeginSave) => (Saving, Some(Action::Stop)),
        (Saving, Request::FinishSave) => (Hibernated, None),
        (Hibernated, Request::Wake) => (Active, Some(Action::Continue)),

        (Saving | Hibernated, _) => return Err(Rejection::Hibernated),
        (Incoming | Outgoing | Relinquished | RollingBack, _) => return Err(Rejection::Migrating),
        (Starting | Active | ShuttingDown, _) => return Err(Rejection::InvalidState(state)),
    };
    Ok(Transition { next_state, action })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn list_requests() -> Vec<Request> {
        vec![
            Request::Start { should_run: false },
            Request::Start { should_run: true },
            Request::TakeOver { should_run: false },
            Request::TakeOver { should_run: true },
            Request::Pause,
            Request::Resume,
            Request::RetryDiskIo { node_name: "disk0".into(), should_reacquire_locks: false },
            Request::Dump,
            Request::ShutDown,
            Request::ResumeForShutdown,
            Request::BeginMigration,
            Request::Relinquish,
            Request::ConfirmTargetNeverRan,
            Request::BeginRollback,
            Request::ResumeForRollback,
            Request::PauseForRollback,
            Request::FinishRollback,
            Request::BeginSave,
            Request::FinishSave,
            Request::Wake,
        ]
    }

    /// Each request is paired with a value of `is_pause_requested`.
    fn generate_inputs() -> impl Strategy<Value = Vec<(Request, bool)>> {
        prop::collection::vec((select(list_requests()), any::<bool>()), 0..200)
    }

    struct AcceptedRequest {
        request: Request,
        is_pause_requested: bool,
        action: Option<Action>,
    }

    fn apply_requests(mut state: LifecycleState, inputs: Vec<(Request, bool)>) -> Vec<AcceptedRequest> {
        let apply_request = |(request, is_pause_requested): (Request, bool)| {
            let Transition { next_state, action } =
                decide_transition(state, is_pause_requested, request.clone()).ok()?;
            state = next_state;
            Some(AcceptedRequest { request, is_pause_requested, action })
        };
        inputs.into_iter().filter_map(apply_request).collect()
    }

    proptest! {
        #[test]
        fn relinquished_source_accepts_only_proof_that_the_target_never_ran(inputs in generate_inputs()) {
            for request_pair in apply_requests(LifecycleState::Active, inputs).windows(2) {
                if request_pair[0].request == Request::Relinquish {
                    prop_assert_eq!(&request_pair[0].action, &None);
                    prop_assert_eq!(&request_pair[1].request, &Request::ConfirmTargetNeverRan);
                }
            }
        }

        #[test]
        fn target_rejects_all_requests_before_takeover(inputs in generate_inputs()) {
            if let Some(first_request) = apply_requests(LifecycleState::Incoming, inputs).first() {
                let is_takeover = matches!(first_request.request, Request::TakeOver { .. });
                prop_assert!(is_takeover);
                let should_continue = first_request.request == Request::TakeOver { should_run: true };
                prop_assert_eq!(first_request.action.is_some(), should_continue);
            }
        }

        #[test]
        fn disk_retry_does_not_resume_a_paused_guest(inputs in generate_inputs()) {
            for accepted_request in apply_requests(LifecycleState::Active, inputs) {
                let is_retry = matches!(accepted_request.request, Request::RetryDiskIo { .. });
                prop_assert!(!(is_retry && accepted_request.is_pause_requested));
            }
        }

        #[test]
        fn only_rollback_sends_commands_during_a_migration(inputs in generate_inputs()) {
            let mut is_migrating = false;
            for AcceptedRequest { request, action, .. } in apply_requests(LifecycleState::Active, inputs) {
                match request {
                    Request::BeginMigration | Request::BeginRollback => is_migrating = true,
                    Request::FinishRollback => is_migrating = false,
                    Request::ResumeForRollback | Request::PauseForRollback => prop_assert!(is_migrating),
                    Request::Dump | Request::ShutDown => prop_assert!(!is_migrating),
                    _ => prop_assert!(!is_migrating || action.is_none()),
                }
            }
        }

        #[test]
        fn a_saved_state_is_loaded_once_and_nothing_runs_the_guest_before(inputs in generate_inputs()) {
            let accepted_requests = apply_requests(LifecycleState::Active, inputs);
            for request_pair in accepted_requests.windows(2) {
                let [first_request, second_request] = [0, 1].map(|index| &request_pair[index].request);
                prop_assert_eq!(*first_request == Request::FinishSave, *second_request == Request::Wake);
                if *first_request == Request::BeginSave {
                    let ends_save = matches!(second_request, Request::FinishSave | Request::BeginRollback);
                    prop_assert!(ends_save);
                }
            }
        }

        #[test]
        fn no_migration_begins_after_shutdown(inputs in generate_inputs()) {
            let accepted_requests = apply_requests(LifecycleState::Active, inputs);
            let mut requests_after_shutdown =
                accepted_requests.iter().skip_while(|accepted_request| accepted_request.request != Request::ShutDown);
            prop_assert!(
                requests_after_shutdown.all(|accepted_request| accepted_request.request != Request::BeginMigration)
            );
        }

        #[test]
        fn every_request_with_an_action_declares_that_it_sends_commands(inputs in generate_inputs()) {
            for accepted_request in apply_requests(LifecycleState::Starting, inputs) {
                prop_assert!(accepted_request.action.is_none() || accepted_request.request.may_send_commands());
            }
        }
    }

    #[test]
    fn failed_switchover_rolls_back_and_allows_another_migration() {
        let requests = [
            Request::Start { should_run: true },
            Request::BeginMigration,
            Request::Relinquish,
            Request::ConfirmTargetNeverRan,
            Request::BeginRollback,
            Request::ResumeForRollback,
            Request::PauseForRollback,
            Request::FinishRollback,
            Request::Resume,
            Request::BeginMigration,
        ];
        let inputs = requests.iter().map(|request| (request.clone(), false)).collect();
        assert_eq!(apply_requests(LifecycleState::Starting, inputs).len(), requests.len());
    }
}
