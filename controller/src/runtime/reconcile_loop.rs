//! The loop that drives every reconciler: throttling, retries with backoff, and waiting for changes.

use std::time::Duration;

use anyhow::Result;
use bellows_certs::sleep_until;
use jiff::Timestamp;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::backoff::compute_exponential_delay;
use crate::kubernetes::errors::is_conflict;

/// The delay after each write beyond [`LoopPolicy::write_burst`].
const THROTTLED_WRITE_DELAY: Duration = Duration::from_secs(1);

/// The retry, debounce and throttling settings of a [`Reconciler`].
pub struct LoopPolicy {
    /// The delay after the first failure. It doubles with each attempt until a reconcile returns `Converged`.
    pub initial_retry_delay: Duration,
    pub max_retry_delay: Duration,
    /// If true, a change or the requeue time ends a retry delay early.
    pub is_backoff_interruptible: bool,
    /// The minimum delay after [`Outcome::Converged`], during which changes are coalesced.
    pub debounce_delay: Duration,
    /// If set, reconciles that write count as attempts too, and are throttled after this many attempts. This bounds
    /// the request rate when another client reverts each write.
    pub write_burst: Option<u32>,
}

pub enum Outcome {
    /// The reconcile wrote to the API server, and must run again.
    Wrote,
    /// No write is needed until the next change or the requeue time.
    Converged,
    /// The object is deleted and cleaned up, so the loop ends.
    Finished,
}

/// Reconciles one object, or one group of objects.
pub trait Reconciler: Send {
    const POLICY: LoopPolicy;

    fn reconcile(&mut self) -> impl Future<Output = Result<Outcome>> + Send;

    /// Resolves when an input of [`Self::reconcile`] may have changed. Must be cancel-safe.
    fn wait_for_change(&mut self) -> impl Future<Output = ()> + Send;

    /// Called before each reconcile. Returning false ends the loop.
    fn should_continue(&mut self) -> bool {
        true
    }

    /// Returns the delay before the next reconcile, which no change shortens.
    fn get_throttle_delay(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns when to reconcile again even if nothing changes.
    fn get_requeue_time(&self) -> Option<Timestamp> {
        None
    }

    fn log_error(&self, error: &anyhow::Error) {
        if is_conflict(error) {
            debug!("retrying after a conflict: {error:#}");
        } else {
            warn!("{error:#}");
        }
    }
}

pub async fn run_reconcile_loop<R: Reconciler>(reconciler: &mut R) {
    let mut attempt_count = 0;
    while reconciler.should_continue() {
        sleep_for_nonzero_delay(reconciler.get_throttle_delay()).await;
        // Boxed to keep the task small: thousands of these loops are idle at once.
        let result = Box::pin(reconciler.reconcile()).await;
        let requeue_time = match result.map_err(|error| reconciler.log_error(&error)) {
            Ok(Outcome::Finished) => return,
            Ok(Outcome::Wrote) => {
                if let Some(write_burst) = R::POLICY.write_burst {
                    attempt_count += 1;
                    sleep(if attempt_count > write_burst { THROTTLED_WRITE_DELAY } else { Duration::ZERO }).await;
                }
                continue;
            }
            Ok(Outcome::Converged) => {
                attempt_count = 0;
                sleep_for_nonzero_delay(R::POLICY.debounce_delay).await;
                reconciler.get_requeue_time()
            }
            Err(()) => {
                attempt_count += 1;
                let delay =
                    compute_exponential_delay(attempt_count, R::POLICY.initial_retry_delay, R::POLICY.max_retry_delay);
                if !R::POLICY.is_backoff_interruptible {
                    sleep(delay).await;
                    continue;
                }
                Some(compute_retry_time(Timestamp::now(), delay, reconciler.get_requeue_time()))
            }
        };
        tokio::select! {
            () = reconciler.wait_for_change() => {}
            () = sleep_until(requeue_time.unwrap_or(Timestamp::MAX)), if requeue_time.is_some() => {}
        }
    }
}

/// Returns `now + delay`, or `requeue_time` if that is earlier and still in the future.
fn compute_retry_time(now: Timestamp, delay: Duration, requeue_time: Option<Timestamp>) -> Timestamp {
    let retry_time = now + delay;
    requeue_time.filter(|&time| time > now).map_or(retry_time, |time| time.min(retry_time))
}

async fn sleep_for_nonzero_delay(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use tokio::time::timeout;

    use super::*;

    /// Returns `results` in order. `wait_for_change` never resolves.
    struct ScriptedReconciler {
        results: std::vec::IntoIter<Result<Outcome>>,
    }

    impl Reconciler for ScriptedReconciler {
        const POLICY: LoopPolicy = LoopPolicy {
            initial_retry_delay: Duration::from_millis(1),
            max_retry_delay: Duration::from_millis(1),
            is_backoff_interruptible: true,
            debounce_delay: Duration::ZERO,
            write_burst: None,
        };

        async fn reconcile(&mut self) -> Result<Outcome> {
            self.results.next().unwrap()
        }

        async fn wait_for_change(&mut self) {
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn writes_and_errors_are_followed_by_another_reconcile_without_a_change() {
        let results = vec![Ok(Outcome::Wrote), Err(anyhow!("injected error")), Ok(Outcome::Finished)];
        let mut reconciler = ScriptedReconciler { results: results.into_iter() };
        timeout(Duration::from_secs(30), run_reconcile_loop(&mut reconciler))
            .await
            .expect("the reconcile loop did not finish within 30 s");
        assert_eq!(reconciler.results.len(), 0);
    }

    #[test]
    fn only_a_future_requeue_time_shortens_the_retry_delay() {
        let to_timestamp = |second| Timestamp::from_second(second).unwrap();
        for (requeue_second, expected_second) in [(None, 110), (Some(90), 110), (Some(105), 105), (Some(120), 110)] {
            let retry_time =
                compute_retry_time(to_timestamp(100), Duration::from_secs(10), requeue_second.map(to_timestamp));
            assert_eq!(retry_time, to_timestamp(expected_second));
        }
    }
}
