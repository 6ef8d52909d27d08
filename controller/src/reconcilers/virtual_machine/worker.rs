//! One task per VM, which observes, plans and applies.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tracing::{Instrument, info_span};

use super::apply::Applier;
use super::log_tail::LogTailCache;
use super::observe::observe_vm;
use super::planner::plan::Plan;
use super::{planner, startup_order};
use crate::cache::{Key, ReaderRegistration, VmEntry, format_reader_name};
use crate::context::Context;
use crate::kubernetes::errors::is_conflict;
use crate::model::{Observed, WorkerState};
use crate::runner_client::Session;
use crate::runtime::metrics::DropGuard;
use crate::runtime::rate_limit::RateLimiter;
use crate::runtime::reconcile_loop::{LoopPolicy, Outcome, Reconciler, run_reconcile_loop};
use crate::services::migration_scheduler::QueueRequest;

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Limits how many VMs write at once. Running guests have separate permits, so a burst of starts delays no resize.
static STARTING_WRITE_PERMITS: Semaphore = Semaphore::const_new(16);
static RUNNING_WRITE_PERMITS: Semaphore = Semaphore::const_new(64);

/// Spawns a worker for every current and future VM.
pub async fn spawn_workers(context: Arc<Context>) {
    // Migrations in progress must count against the limits before any other is admitted.
    for entry in context.cache.vms.list_entries() {
        let vm = entry.lock_objects().vms.get(&entry.key.name).cloned();
        let queue_request = vm.as_ref().and_then(|vm| QueueRequest::from_active_migration(vm.status.as_ref()?));
        context.migration_scheduler.set_request(
            &entry.key,
            queue_request,
            &entry.change_notifier,
            context.cache.get_config().migrations,
        );
    }
    let mut entries = context.cache.vms.subscribe_to_entries();
    while let Some(entry) = entries.recv().await {
        // Clear the pending notification: only a later change may skip the wait for a startup slot.
        entry.wait_for_change().now_or_never();
        let observed = context.cache.observe_vm(&entry);
        let is_steady = startup_order::is_steady(&observed);
        let span = info_span!("vm", key = %entry.key);
        let mut worker = Worker {
            context: context.clone(),
            reader_registration: context
                .cache
                .readers
                .register_reader(format_reader_name("VirtualMachine", &entry.key)),
            entry,
            session: None,
            worker_state: WorkerState::default(),
            log_tail_cache: LogTailCache::default(),
            requeue_at: None,
            rate_limiter: RateLimiter::default(),
            throttle_delay: Duration::ZERO,
            needs_address: false,
            failing_gauge_guard: None,
        };
        worker.publish_read_only_pvcs(&observed);
        tokio::spawn(async move { worker.run_until_deleted(is_steady).await }.instrument(span));
    }
}

struct Worker {
    context: Arc<Context>,
    entry: Arc<VmEntry>,
    reader_registration: ReaderRegistration,
    session: Option<Session>,
    worker_state: WorkerState,
    log_tail_cache: LogTailCache,
    requeue_at: Option<Timestamp>,
    rate_limiter: RateLimiter<RateLimitKey>,
    throttle_delay: Duration,
    needs_address: bool,
    /// Present from an error other than a conflict until a reconcile plans no steps.
    failing_gauge_guard: Option<DropGuard>,
}

/// A new spec, run or operation resets the rate limit. So does a scale-down, whose rate the autoscaler limits.
#[derive(Default, PartialEq)]
struct RateLimitKey {
    generation: Option<i64>,
    pod_name: Option<String>,
    operation_uid: Option<String>,
    scale_down_count: Option<u32>,
}

impl RateLimitKey {
    fn from_observed(observed: &Observed) -> Self {
        let vm = observed.vm.as_deref();
        Self {
            generation: vm.and_then(|vm| vm.metadata.generation),
            pod_name: observed.get_pod_name().map(str::to_owned),
            operation_uid: vm.and_then(|vm| vm.status.as_ref()?.last_operation_uid.clone()),
            scale_down_count: observed
                .worker_state
                .sizing
                .autoscaler
                .as_ref()
                .map(|autoscaler| autoscaler.scale_down_count),
        }
    }
}

impl Reconciler for Worker {
    const POLICY: LoopPolicy = LoopPolicy {
        initial_retry_delay: Duration::from_millis(100),
        max_retry_delay: Duration::from_secs(30),
        is_backoff_interruptible: true,
        debounce_delay: Duration::ZERO,
        write_burst: None,
    };

    async fn reconcile(&mut self) -> Result<Outcome> {
        let result = self.compute_and_apply_plan().await;
        match &result {
            Ok(Outcome::Converged) => self.failing_gauge_guard = None,
            Err(error) if !is_conflict(error) => {
                self.failing_gauge_guard.get_or_insert_with(|| self.context.metrics.track_failing_vm());
            }
            _ => {}
        }
        result
    }

    async fn wait_for_change(&mut self) {
        let connection_change = async {
            match &mut self.session {
                Some(session) => session.wait_for_change().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = self.entry.wait_for_change() => {}
            () = connection_change => {}
        }
    }

    fn should_continue(&mut self) -> bool {
        !self.context.cache.vms.remove_if_empty(&self.entry)
    }

    fn get_throttle_delay(&self) -> Duration {
        self.throttle_delay
    }

    fn get_requeue_time(&self) -> Option<Timestamp> {
        self.requeue_at
    }
}

impl Worker {
    async fn run_until_deleted(&mut self, is_steady: bool) {
        if is_steady {
            tokio::select! {
                () = startup_order::wait_for_startup_slot() => {}
                () = self.entry.wait_for_change() => {}
            }
        }
        run_reconcile_loop(self).await;
        let migration_limits = self.context.cache.get_config().migrations;
        self.context.migration_scheduler.set_request(
            &self.entry.key,
            None,
            &self.entry.change_notifier,
            migration_limits,
        );
        self.set_needs_address(false);
    }

    fn publish_read_only_pvcs(&mut self, observed: &Observed) {
        let to_key = |pvc_name| Key { namespace: self.entry.key.namespace.clone(), name: pvc_name };
        self.reader_registration.set_pvcs(planner::list_read_only_pvcs(observed).into_iter().map(to_key).collect());
    }

    /// When the VM stops needing its overlay address, schedules the sync that releases it.
    fn set_needs_address(&mut self, is_needed: bool) {
        if std::mem::replace(&mut self.needs_address, is_needed) && !is_needed {
            self.worker_state.last_address_allocation = None;
            self.context.ipam.request_sync();
        }
    }

    /// The large futures are boxed, because thousands of workers can wait for a permit at once.
    async fn compute_and_apply_plan(&mut self) -> Result<Outcome> {
        let _timer = self.context.metrics.start_reconcile_timer();
        let mut write_permit: Option<SemaphorePermit> = None;
        let (observed, plan) = loop {
            let (observed, plan) = Box::pin(self.compute_plan()).await?;
            if let Some(vm_uid) =
                observed.vm.as_ref().filter(|_| plan.needs_overlay_address).and_then(|vm| vm.metadata.uid.clone())
            {
                // Release the permit, so that any number of requests can share one IPPool write.
                write_permit = None;
                self.worker_state.last_address_allocation =
                    Some((vm_uid, self.context.ipam.allocate_address(&self.entry.key).await, Timestamp::now()));
                continue;
            }
            if plan.steps.is_empty() {
                return Ok(Outcome::Converged);
            }
            let write_semaphore = if plan.control.is_some() { &RUNNING_WRITE_PERMITS } else { &STARTING_WRITE_PERMITS };
            write_permit = write_permit.or_else(|| write_semaphore.try_acquire().ok());
            if write_permit.is_some() {
                break (observed, plan);
            }
            // The plan is stale by the time a permit is free, so compute it again.
            drop((observed, plan));
            write_permit = Some(write_semaphore.acquire().await?);
        };
        let applier = Applier {
            context: &self.context,
            entry: &self.entry,
            vm: observed.vm,
            worker_state: &mut self.worker_state,
        };
        Box::pin(applier.apply_steps(plan.steps)).await?;
        Ok(Outcome::Wrote)
    }

    /// Computes the plan, and applies the parts of it that need no API request.
    async fn compute_plan(&mut self) -> Result<(Observed, Plan)> {
        let mut observed = timeout(READ_TIMEOUT, observe_vm(&self.context, &self.entry, &mut self.log_tail_cache))
            .await
            .with_context(|| format!("timed out reading from the API server after {READ_TIMEOUT:?}"))??;
        self.session.take_if(|session| Some(session.pod_name()) != observed.get_pod_name());
        observed.connection = self.session.as_mut().map(Session::get_connection_state).unwrap_or_default();
        if let Some(outgoing_migration) =
            observed.connection.get_report().and_then(|report| report.state.migration.as_ref())
        {
            self.worker_state.outgoing_migration = Some(outgoing_migration.clone());
        }
        observed.worker_state = self.worker_state.clone();

        self.publish_read_only_pvcs(&observed);
        let mut plan = planner::plan_vm(&observed);
        if let Some(sizing) = plan.sizing.take() {
            self.worker_state.sizing = sizing;
        }
        self.requeue_at = plan.requeue_at;
        self.throttle_delay =
            self.rate_limiter.record_reconcile(RateLimitKey::from_observed(&observed), Instant::now());
        if let Some(control) = &plan.control {
            self.session
                .get_or_insert_with(|| {
                    Session::open(self.context.clone(), control, self.worker_state.secret_credentials.take())
                })
                .set_desired_state(control.desired_state.clone());
        }
        self.context.migration_scheduler.set_request(
            &self.entry.key,
            plan.queue_request.clone(),
            &self.entry.change_notifier,
            observed.config.migrations,
        );
        self.set_needs_address(observed.get_overlay_address_request().is_some());
        if plan.is_resizing {
            self.worker_state.resizing_since.get_or_insert(observed.now);
        } else if let Some(started_at) = self.worker_state.resizing_since.take()
            && plan.is_at_desired_size
        {
            self.context.metrics.record_resize(started_at, observed.now);
        }
        Ok((observed, plan))
    }
}
