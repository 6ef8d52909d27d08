//! Reads a Node from the API server on behalf of all its VMs, with at most one request in flight for each Node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};

use crate::model::NodeState;
use crate::runtime::mutex::lock_mutex;

/// When the last successful request was sent, and its result. It is locked during a request.
type LastRead = tokio::sync::Mutex<Option<(Instant, NodeState)>>;

#[derive(Default)]
pub struct NodeReader {
    reads_by_node_name: Mutex<HashMap<String, Weak<LastRead>>>,
}

impl NodeReader {
    /// Returns the result of a request that was sent after this call began. A deleted Node is fenced.
    pub async fn read_state(&self, client: &Client, node_name: &str) -> Result<NodeState> {
        let request = async {
            let node = Api::<Node>::all(client.clone()).get_opt(node_name).await;
            let node = node.with_context(|| format!("cannot get node {node_name}"))?;
            Ok(node.as_ref().map_or(NodeState::Fenced, NodeState::from_node))
        };
        self.share_request(node_name, request).await
    }

    async fn share_request(
        &self,
        node_name: &str,
        request: impl Future<Output = Result<NodeState>>,
    ) -> Result<NodeState> {
        let (called_at, last_read) = (Instant::now(), self.get_or_insert_read(node_name));
        let mut last_read = last_read.lock().await;
        if let Some((_, node_state)) = last_read.filter(|&(sent_at, _)| sent_at > called_at) {
            return Ok(node_state);
        }
        let sent_at = Instant::now();
        Ok(last_read.insert((sent_at, request.await?)).1)
    }

    fn get_or_insert_read(&self, node_name: &str) -> Arc<LastRead> {
        let mut reads = lock_mutex(&self.reads_by_node_name);
        reads.get(node_name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let last_read = Arc::default();
            reads.retain(|_, read| read.strong_count() > 0);
            reads.insert(node_name.into(), Arc::downgrade(&last_read));
            last_read
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::try_join_all;

    use super::*;

    #[tokio::test]
    async fn concurrent_callers_share_a_request_but_never_one_that_was_already_sent() {
        let (reader, request_count) = (NodeReader::default(), Cell::new(0));
        let send_request = async || {
            let previous_count = request_count.replace(request_count.get() + 1);
            tokio::task::yield_now().await;
            Ok(if previous_count == 0 { NodeState::Fenced } else { NodeState::Ready })
        };
        let states = try_join_all((0..20).map(|_| reader.share_request("node", send_request()))).await.unwrap();
        assert_eq!(states, [&[NodeState::Fenced][..], &[NodeState::Ready; 19]].concat());
        assert_eq!(request_count.get(), 2);
    }
}
