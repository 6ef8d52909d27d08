//! The operations `Hibernate` and `Wake`, and the pod's size in each phase.

use bellows_shared::operation::OperationPhase;
use bellows_shared::vm::PrintableStatus;
use serde_json::json;

use super::fake_cluster::{FakeCluster, HibernationTrigger};

#[test]
fn a_hibernation_lowers_the_pods_requests_and_a_wake_that_waits_for_memory_restores_them() {
    let mut fake_cluster = FakeCluster::with_running_vm(json!({ "hibernation": {} }));
    let awake_size = fake_cluster.stored_objects.pods[0].size;
    let operation_index = fake_cluster.create_operation(json!({ "action": "Hibernate" }));
    fake_cluster.run_until_stable();
    assert_eq!(fake_cluster.stored_objects.operations[operation_index].get_phase(), OperationPhase::Succeeded);
    assert_eq!(fake_cluster.get_printable_status(), PrintableStatus::Hibernated);
    assert_eq!(fake_cluster.stored_objects.pods[0].size.memory_request.0, 16 << 20);

    fake_cluster.trigger_hibernators(HibernationTrigger::TrafficWithoutMemory);
    fake_cluster.run_until_stable();
    assert_eq!(fake_cluster.get_printable_status(), PrintableStatus::Running);
    assert_eq!(fake_cluster.stored_objects.pods[0].size, awake_size);
}
