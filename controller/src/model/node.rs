//! The cached form of a Node.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// The taints that Karpenter and Cluster Autoscaler put on a node that they are removing.
const REMOVAL_TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];

/// How a node is being drained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drain {
    /// The node is cordoned. Its VMs migrate when their pods are evicted.
    Cordon,
    /// A node autoscaler is removing the node. It may never request the eviction of a pod whose PodDisruptionBudget
    /// allows no disruption, so the node's VMs migrate without an eviction.
    Removal,
}

impl Drain {
    pub fn from_node(node: &Node) -> Option<Self> {
        let spec = node.spec.as_ref()?;
        if spec.taints.iter().flatten().any(|taint| REMOVAL_TAINTS.contains(&&*taint.key)) {
            return Some(Self::Removal);
        }
        (spec.unschedulable == Some(true)).then_some(Self::Cordon)
    }
}

/// The state of a node, as far as it determines whether its pods may still be running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeState {
    Ready,
    /// Not ready. Its pods may still be running.
    Lost {
        lost_at: Timestamp,
    },
    /// Declared powered off by the administrator, with the out-of-service taint or by deleting the Node.
    Fenced,
}

impl NodeState {
    pub fn from_node(node: &Node) -> Self {
        let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready_condition = conditions.into_iter().find(|condition| condition.type_ == "Ready");
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        if ready_condition.is_some_and(|ready_condition| ready_condition.status == "True") {
            Self::Ready
        } else if taints.any(|taint| taint.key == OUT_OF_SERVICE_TAINT) {
            Self::Fenced
        } else {
            let transition_time =
                ready_condition.and_then(|ready_condition| ready_condition.last_transition_time.as_ref());
            Self::Lost {
                lost_at: transition_time
                    .or(node.metadata.creation_timestamp.as_ref())
                    .map_or(Timestamp::MAX, |time| time.0),
            }
        }
    }
}
