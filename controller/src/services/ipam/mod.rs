//! Allocates and releases the overlay addresses of VMs.
//!
//! One task writes the IPPools, by compare-and-swap, and a VM receives its address only after that write succeeds.
//! Requests that arrive during a sync are batched into the next. There is no explicit release: each sync frees every
//! address that no VM needs, which also collects leaked ones.

mod allocation_table;
mod pool_sync;
mod ranges;

use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context as _;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tracing::warn;

use self::allocation_table::AssignedAddress;
pub use self::pool_sync::PoolClient;
use self::pool_sync::SyncOutcome;
use crate::cache::Key;
use crate::kubernetes::errors::is_conflict;
use crate::model::{Cause, Reason};
use crate::runtime::backoff;
use crate::runtime::mutex::lock_mutex;

const SYNC_TIMEOUT: Duration = Duration::from_secs(15);
/// The minimum interval between syncs, which batches requests into few writes.
const BATCH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

type AllocationRequest = (Key, oneshot::Sender<Result<AssignedAddress, Cause>>);

#[derive(Default)]
pub struct AddressAllocator {
    requests: Mutex<Vec<AllocationRequest>>,
    sync_requested: Notify,
}

impl AddressAllocator {
    /// Returns the VM's address and prefix length. It is idempotent.
    pub async fn allocate_address(&self, vm_key: &Key) -> Result<AssignedAddress, Cause> {
        let (sender, receiver) = oneshot::channel();
        lock_mutex(&self.requests).push((vm_key.clone(), sender));
        self.request_sync();
        receiver.await.expect("every request receives a response")
    }

    /// Schedules a sync, which also releases the addresses that are no longer needed.
    pub fn request_sync(&self) {
        self.sync_requested.notify_one();
    }

    pub async fn run_allocation_loop(self: Arc<Self>, pool_client: PoolClient) {
        let mut failure_count = 0;
        loop {
            failure_count = if self.serve_request_batch(&pool_client).await { 0 } else { failure_count + 1 };
            sleep(BATCH_INTERVAL).await;
            let retry_delay = backoff::compute_exponential_delay(failure_count, BATCH_INTERVAL, MAX_RETRY_DELAY);
            tokio::select! {
                () = self.sync_requested.notified() => {}
                () = sleep(retry_delay), if failure_count > 0 => {}
            }
        }
    }

    /// Responds to the pending requests. Returns false if the sync must be retried.
    async fn serve_request_batch(&self, pool_client: &PoolClient) -> bool {
        let requests = take(&mut *lock_mutex(&self.requests));
        let requesters: Vec<_> = requests.iter().map(|(vm_key, _)| vm_key.clone()).collect();
        let definition_name = pool_client.cache.get_config().overlay_network.ipam.clone();
        let sync_with_retries = async {
            loop {
                match pool_sync::sync_pools(pool_client, &definition_name, &requesters).await {
                    Err(error) if is_conflict(&error) => sleep(BATCH_INTERVAL).await,
                    outcome => return outcome,
                }
            }
        };
        let outcome = timeout(SYNC_TIMEOUT, sync_with_retries)
            .await
            .with_context(|| format!("timed out syncing the IPPools after {SYNC_TIMEOUT:?}"))
            .flatten();

        let definition_description = format!("NetworkAttachmentDefinition {definition_name}");
        for (vm_key, sender) in requests {
            let _ = sender.send(match &outcome {
                Ok(SyncOutcome::Synced { assigned_addresses, .. }) => {
                    assigned_addresses.get(&vm_key).copied().ok_or_else(|| {
                        Cause::new(
                            Reason::AddressesExhausted,
                            format!("every overlay address in {definition_description} is allocated"),
                        )
                    })
                }
                Ok(SyncOutcome::NoRanges(detail)) => Err(Cause::new(
                    Reason::NoAddressRanges,
                    format!("cannot read the overlay address ranges: {definition_description} {detail}"),
                )),
                Err(error) => {
                    Err(Cause::new(Reason::AllocationFailed, format!("cannot allocate an overlay address: {error:#}")))
                }
            });
        }
        let outcome = outcome.inspect_err(|error| warn!("cannot sync the overlay IPPools: {error:#}"));
        !matches!(outcome, Err(_) | Ok(SyncOutcome::Synced { has_unconfirmed_releases: true, .. }))
    }
}

#[cfg(test)]
mod tests;
