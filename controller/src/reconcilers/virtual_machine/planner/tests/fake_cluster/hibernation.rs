//! A model of a runner's hibernation. A hibernated guest still counts as a guest that has its PVCs open, because it can
//! wake at any time without the controller.

use bellows_protocol::hibernation::{HibernationState, Phase, Reason, RequestResult};

/// What a runner observes, apart from the controller's commands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HibernationTrigger {
    IdleTimeout,
    Traffic,
    /// Traffic while the node has too little free memory for the guest.
    TrafficWithoutMemory,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hibernator {
    pub state: HibernationState,
    /// Consumed by the next step that can react to it.
    pub trigger: Option<HibernationTrigger>,
}

impl Hibernator {
    /// Performs the next step, if there is one. `can_save` is false during a hotplug or a migration.
    pub fn advance_phase(&mut self, can_save: bool) {
        use HibernationTrigger::*;
        let requests_hibernation = self.state.find_pending_request().map(|request| request.should_hibernate);
        let is_inhibited = self.state.settings.inhibit_reason.is_some();
        let has_traffic = matches!(self.trigger, Some(Traffic | TrafficWithoutMemory));
        match (self.state.phase, requests_hibernation) {
            (Phase::Awake, Some(false)) | (Phase::Hibernated, Some(true)) => self.finish_request(None),
            (Phase::Awake, Some(true)) if is_inhibited || !can_save => self.finish_request(Some("cannot hibernate")),
            (Phase::Awake, Some(true)) => self.begin_save(Reason::Requested),
            (Phase::Awake, None) if self.trigger == Some(IdleTimeout) && can_save && !is_inhibited => {
                self.begin_save(Reason::Idle)
            }
            (Phase::Awake, None) => self.trigger = None,
            (Phase::Saving, _) if is_inhibited || has_traffic => {
                if self.state.reason == Reason::Requested && requests_hibernation == Some(true) {
                    self.finish_request(Some("the save was cancelled"));
                }
                self.set_phase(Phase::Awake, Reason::SaveCancelled);
            }
            (Phase::Saving, _) => self.state.phase = Phase::Hibernated,
            (Phase::Hibernated, Some(false)) => self.set_phase(Phase::Waking, Reason::Requested),
            (Phase::Hibernated, None) if is_inhibited => self.set_phase(Phase::Waking, Reason::Inhibited),
            (Phase::Hibernated, None) => match self.trigger.take() {
                Some(Traffic) => self.set_phase(Phase::Waking, Reason::Traffic),
                Some(TrafficWithoutMemory) => self.set_phase(Phase::WaitingForMemory, Reason::Traffic),
                Some(IdleTimeout) | None => {}
            },
            (Phase::WaitingForMemory, _) if self.state.settings.is_memory_allocated => self.state.phase = Phase::Waking,
            (Phase::WaitingForMemory, _) => {}
            (Phase::Waking, _)
                if self.trigger == Some(TrafficWithoutMemory) && !self.state.settings.is_memory_allocated =>
            {
                (self.state.phase, self.trigger) = (Phase::WaitingForMemory, None)
            }
            (Phase::Waking, _) => self.state.phase = Phase::Awake,
        }
    }

    fn begin_save(&mut self, reason: Reason) {
        self.trigger = None;
        self.state.settings.is_memory_allocated = false;
        self.set_phase(Phase::Saving, reason);
    }

    fn set_phase(&mut self, phase: Phase, reason: Reason) {
        (self.state.phase, self.state.reason) = (phase, reason);
    }

    fn finish_request(&mut self, error: Option<&str>) {
        let id = self.state.find_pending_request().expect("a request is pending").id.clone();
        self.state.last_result = Some(RequestResult { id, error: error.map(Into::into) });
    }
}
