//! Polling and watching for a condition, with a timeout.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::environment::has_vm_nodes;

/// Returns the timeout for every wait. Only a failing test reaches it.
pub fn get_timeout() -> Duration {
    Duration::from_secs(if has_vm_nodes() { 600 } else { 150 })
}

/// Formats [`get_timeout`] as a flag for kubectl and Helm.
pub fn format_timeout_flag() -> String {
    format!("--timeout={}s", get_timeout().as_secs())
}

/// Calls `poll_condition` until it returns `Some`. Use it for state that cannot be watched.
pub async fn wait_until<T>(description: &str, poll_condition: impl AsyncFnMut() -> Option<T>) -> T {
    poll_at_interval(description, Duration::from_millis(200), poll_condition).await
}

/// Like [`wait_until`], but polls once per `interval`.
pub async fn poll_at_interval<T>(
    description: &str,
    interval: Duration,
    mut poll_condition: impl AsyncFnMut() -> Option<T>,
) -> T {
    let poll_loop = async {
        loop {
            match poll_condition().await {
                Some(value) => return value,
                None => sleep(interval).await,
            }
        }
    };
    run_with_timeout(description, poll_loop).await
}

/// Panics if `future` does not complete within [`get_timeout`].
pub async fn run_with_timeout<T>(description: &str, future: impl Future<Output = T>) -> T {
    timeout(get_timeout(), future)
        .await
        .unwrap_or_else(|_| panic!("timed out after {:?} waiting for {description}", get_timeout()))
}

/// Watches the object `name` until it satisfies `predicate`.
pub async fn wait_for_object<K>(api: &Api<K>, name: &str, description: &str, predicate: impl Fn(&K) -> bool) -> K
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
{
    watch_until(api, name, description, |object| object.is_some_and(&predicate)).await.unwrap()
}

pub async fn wait_for_deletion<K>(api: &Api<K>, name: &str)
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
{
    watch_until(api, name, "deleted", |object| object.is_none()).await;
}

async fn watch_until<K>(
    api: &Api<K>,
    name: &str,
    description: &str,
    predicate: impl Fn(Option<&K>) -> bool,
) -> Option<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
{
    let mut last_object = None;
    let watch_loop = async {
        let mut watch_stream = pin!(watch_object(api.clone(), name).default_backoff());
        while let Some(watch_result) = watch_stream.next().await {
            let Ok(object) = watch_result else { continue };
            last_object = object;
            if predicate(last_object.as_ref()) {
                break;
            }
        }
    };
    if timeout(get_timeout(), watch_loop).await.is_err() {
        panic!(
            "timed out after {:?} waiting for {name} to be {description}; its status is {:#}",
            get_timeout(),
            json!(last_object)["status"]
        );
    }
    last_object
}
