//! The environment of runner and helper pods, and the migration target of a released runner.

use bellows_protocol::devices::Devices;
use bellows_protocol::import::Import;
use bellows_protocol::pod::{DEVICES_ENV, Dump, JOB_SPEC_ENV, ServeDisk};
use bellows_shared::names::PROTOCOL_LABEL;
use bellows_shared::node_features::NodeFeatures;
use bellows_shared::run_config::{self, RunConfig, read_json_env};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{parse_losslessly, read_fixture};
use crate::model::RunnerPod;
use crate::pods::runner::{MigrationTarget, NewPod};

fn read_env_variable(pod: &Pod, variable_name: &'static str) -> Value {
    read_json_env(pod, variable_name).unwrap().unwrap()
}

#[test]
fn runner_pod_environment_parses_losslessly() {
    let pod: Pod = read_fixture("runner-pod");
    let run_config: RunConfig = parse_losslessly(&read_env_variable(&pod, run_config::RUN_CONFIG_ENV));
    let devices: Devices = parse_losslessly(&read_env_variable(&pod, DEVICES_ENV));
    assert_eq!((devices.volumes.len(), devices.networks.len()), (1, 1));
    let observed_pod = RunnerPod::from_pod(pod).unwrap();
    assert_eq!(
        (observed_pod.get_supported_run_config().map(|config| &**config), &observed_pod.devices),
        (Some(&run_config), &devices)
    );
}

#[test]
fn an_unreadable_variable_makes_the_runner_uncontrollable_and_is_named() {
    for variable_name in [run_config::RUN_CONFIG_ENV, DEVICES_ENV] {
        let mut pod: Pod = read_fixture("runner-pod");
        let variables = pod.spec.as_mut().unwrap().containers[0].env.as_mut().unwrap();
        variables.iter_mut().find(|variable| variable.name == variable_name).unwrap().value.as_mut().unwrap().pop();
        let observed_pod = RunnerPod::from_pod(pod).unwrap();
        assert_eq!(observed_pod.get_supported_run_config(), None);
        assert!(observed_pod.environment_error.unwrap().contains(variable_name));
    }
}

#[test]
fn helper_jobs_and_node_features_parse_losslessly() {
    let jobs: Value = read_fixture("helper-jobs");
    assert_eq!(parse_losslessly::<ServeDisk>(&jobs["serve-disk"]).pvc_name, "added");
    assert!(parse_losslessly::<Dump>(&jobs["dump"]).required_bytes > 0);
    assert!(!parse_losslessly::<Import>(&jobs["import"]).is_block_device);
    assert_eq!(JOB_SPEC_ENV, "BELLOWS_ERRAND");
    assert!(parse_losslessly::<NodeFeatures>(&read_fixture("node-features")).host_cpu_model.is_some());
}

/// Returns the migration target pod for a guest that has unplugged its PVC `data` and hotplugged `added`.
fn build_target_pod(source_pod: &Value) -> Value {
    let source_pod: Pod = serde_json::from_value(source_pod.clone()).unwrap();
    let mut run_config = RunConfig { is_migration_target: true, ..RunConfig::from_pod(&source_pod).unwrap().unwrap() };
    let data_pvc = run_config.pvcs.remove("data").unwrap();
    run_config.pvcs.insert("added".into(), run_config::PvcMount { name: "added".into(), ..data_pvc });
    run_config.spec.node_selector = [("pool".into(), "new".into())].into();
    let new_pod = NewPod {
        name: "target".into(),
        attempt: 1,
        run_config,
        devices: Devices::default(),
        networks_annotation: None,
        migration_target: None,
    };
    let migration_target = MigrationTarget {
        migration: Default::default(),
        source_pod_name: String::new(),
        constraints: Vec::new(),
        uses_post_copy: false,
        size: None,
    };
    json!(migration_target.copy_source_pod(source_pod, &new_pod, &read_fixture("running-vm")).unwrap())
}

#[test]
fn migration_target_keeps_the_source_containers_and_protocol_label() {
    let mut source_pod: Value = read_fixture("runner-pod");
    // Values that this controller would not render.
    source_pod["metadata"]["labels"][PROTOCOL_LABEL] = json!("0");
    source_pod["spec"]["containers"][0]["securityContext"]["capabilities"]["add"] = json!(["SYS_TIME"]);
    source_pod["spec"]["containers"][0]["command"] = json!(["/older/runner"]);
    let target_pod = build_target_pod(&source_pod);

    assert_eq!(target_pod["metadata"]["labels"], source_pod["metadata"]["labels"]);
    for field in ["command", "lifecycle", "ports", "resources", "securityContext"] {
        assert_eq!(
            target_pod["spec"]["containers"][0][field], source_pod["spec"]["containers"][0][field],
            "container field {field}"
        );
    }
    let source_statuses = source_pod["status"]["containerStatuses"].as_array().unwrap();
    for container in target_pod["spec"]["containers"].as_array().unwrap() {
        let status = source_statuses.iter().find(|status| status["name"] == container["name"]).unwrap();
        assert_eq!(container["image"], status["imageID"]);
    }
}

#[test]
fn migration_target_has_current_placement_and_pvcs_and_no_network_state() {
    let mut source_pod: Value = read_fixture("runner-pod");
    source_pod["metadata"]["annotations"]["cni.example.com/address"] = json!("10.0.0.1");
    source_pod["metadata"]["annotations"]["sidecar.example.com/injected"] = json!("true");
    let fields = json!({ "f:metadata": { "f:annotations": { "f:cni.example.com/address": {} } } });
    source_pod["metadata"]["managedFields"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "manager": "cni", "fieldsV1": fields }));
    let target_pod = build_target_pod(&source_pod);

    let has_annotation = |key: &str| target_pod["metadata"]["annotations"][key].is_string();
    assert!(has_annotation("sidecar.example.com/injected") && !has_annotation("cni.example.com/address"));
    assert!(!has_annotation("k8s.v1.cni.cncf.io/network-status") && !has_annotation("k8s.v1.cni.cncf.io/networks"));
    let spec = &target_pod["spec"];
    assert_eq!(
        json!([spec["nodeName"], spec["affinity"], spec["nodeSelector"]]),
        json!([null, null, { "pool": "new" }])
    );
    let observed_pod =
        Pod { metadata: read_fixture::<Pod>("runner-pod").metadata, ..serde_json::from_value(target_pod).unwrap() };
    let observed_pod = RunnerPod::from_pod(observed_pod).unwrap();
    assert_eq!(Vec::from_iter(observed_pod.pvcs.into_keys()), ["added"]);
    assert!(observed_pod.run_config.unwrap().is_migration_target && observed_pod.devices == Devices::default());
}
