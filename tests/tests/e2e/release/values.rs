//! The chart's values.

use bellows_protocol::pod::DISK_PORT;
use bellows_shared::names::{DATA_VOLUME_LABEL, PROTOCOL_LABEL, VM_UID_LABEL};
use bellows_tests::cluster::{SYSTEM_NAMESPACE, create_client, run_command};
use bellows_tests::release::{CHART_PATH, run_helm};
use bellows_tests::{Output, controller, webhook};
use kube::ResourceExt;
use serde_json::{Value, json};

async fn run_helm_template(values: Value) -> Output {
    run_helm(&["template", "bellows", CHART_PATH, "--set-json", &values.to_string()]).await
}

async fn render_objects(values: Value, kinds: &[&str]) -> Vec<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&run_helm_template(values).await.unwrap_stdout()).unwrap();
    objects.into_iter().filter(|object| kinds.iter().any(|kind| object["kind"] == *kind)).collect()
}

#[tokio::test]
async fn an_invalid_value_is_rejected_with_its_name() {
    for (values, value_name) in [
        (json!({ "webhook": { "replica": 1 } }), "replica"),
        (json!({ "imageRegistry": "https://registry.example.com" }), "imageRegistry"),
        (json!({ "runner": { "image": { "pullPolicy": "Sometimes" } } }), "pullPolicy"),
        (json!({ "webhook": { "hostNetwork": true } }), "webhook.port"),
        (json!({ "logLevel": "verbose" }), "logLevel"),
    ] {
        let helm_output = run_helm_template(values).await;
        assert!(!helm_output.success && helm_output.stderr.contains(value_name), "{helm_output:?}");
    }
}

#[tokio::test]
async fn registry_and_placement_apply_to_every_pod() {
    let selector_term = json!({ "matchExpressions": [{ "key": "zone", "operator": "Exists" }] });
    let node_affinity =
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [selector_term] } });
    let placement = json!({
        "affinity": { "nodeAffinity": node_affinity },
        "tolerations": [{ "key": "infra", "operator": "Exists" }],
        "nodeSelector": { "pool": "infra" },
    });
    let values =
        json!({ "imageRegistry": "mirror.example.com:5000/vm/", "controlPlane": placement, "node": placement });
    let workloads = render_objects(values, &["Deployment", "DaemonSet", "Job"]).await;
    assert_eq!(workloads.len(), 5);
    for pod_spec in workloads.iter().map(|workload| &workload["spec"]["template"]["spec"]) {
        assert_eq!(
            [&pod_spec["affinity"], &pod_spec["tolerations"]],
            [&placement["affinity"], &placement["tolerations"]]
        );
        assert_eq!(pod_spec["nodeSelector"]["pool"], "infra");
        let image = pod_spec["containers"][0]["image"].as_str().unwrap();
        assert!(
            image.starts_with("mirror.example.com:5000/vm/") && image.ends_with(env!("CARGO_PKG_VERSION")),
            "{image}"
        );
        assert!(!pod_spec.to_string().contains("localhost/"), "{pod_spec}");
    }
}

#[tokio::test]
async fn runner_pull_secrets_are_passed_as_controller_arguments() {
    let values = json!({ "runner": { "imagePullSecrets": [{ "name": "registry" }] } });
    assert!(run_helm_template(values).await.unwrap_stdout().contains("- --runner-pull-secret=registry\n"));
}

#[tokio::test]
async fn the_node_pods_never_preempt() {
    let (selector, output_flag) =
        ("-lapp.kubernetes.io/component=node", "-ojsonpath={.items[0].spec.preemptionPolicy}");
    let arguments = ["get", "pods", "-n", SYSTEM_NAMESPACE, selector, output_flag];
    assert_eq!(run_command("kubectl", &arguments, "").await.unwrap_stdout(), "Never");
}

#[tokio::test]
async fn network_policies_are_valid_and_name_the_pods_and_ports_in_use() {
    let values = json!({ "networkPolicies": { "enabled": true, "vmNamespaces": ["default"] } });
    let policies = render_objects(values, &["NetworkPolicy"]).await;
    let policy_list = json!({ "apiVersion": "v1", "kind": "List", "items": policies }).to_string();
    run_command("kubectl", &["create", "--dry-run=server", "-f", "-"], &policy_list).await.unwrap_stdout();

    let get_spec =
        |policy_name: &str| &policies.iter().find(|policy| policy["metadata"]["name"] == policy_name).unwrap()["spec"];
    let get_selector_key = |policy_name| &get_spec(policy_name)["podSelector"]["matchExpressions"][0]["key"];
    let policy_names = ["bellows-control", "bellows-peers", "bellows-clones"];
    assert_eq!(policy_names.map(get_selector_key), [PROTOCOL_LABEL, VM_UID_LABEL, DATA_VOLUME_LABEL]);
    assert_eq!(get_spec("bellows-peers")["egress"][0]["ports"], json!([{ "port": "qmp" }, { "port": DISK_PORT }]));

    let ingress_peer = &get_spec("bellows-control")["ingress"][0]["from"][0];
    assert_eq!(ingress_peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"], SYSTEM_NAMESPACE);
    let leader_labels = json!(controller::get_leader().await.labels());
    assert!(
        ingress_peer["podSelector"]["matchLabels"]
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| leader_labels[key] == *value)
    );
}

#[tokio::test]
async fn alerts_and_dashboard_query_only_exported_metrics() {
    let enabled_setting = json!({ "enabled": true });
    let values = json!({
        "monitoring": { "serviceMonitor": enabled_setting, "alerts": enabled_setting, "dashboard": enabled_setting },
    });
    let [dashboard, rules, _service_monitor] =
        render_objects(values, &["ConfigMap", "PrometheusRule", "ServiceMonitor"]).await.try_into().unwrap();
    let dashboard: Value = serde_json::from_str(dashboard["data"]["bellows.json"].as_str().unwrap()).unwrap();
    let panel_queries =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());

    // A labelled metric family is exported only after its first sample.
    run_command(
        "kubectl",
        &["create", "--dry-run=server", "-f", "-"],
        &bellows_tests::build_vm_manifest("vm", json!({})).to_string(),
    )
    .await
    .unwrap_stdout();
    let mut served_metrics = "# TYPE up gauge\n".to_owned();
    for pod in webhook::list_replicas().await.into_iter().chain([controller::get_leader().await]) {
        let metrics_path = format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{}:8080/proxy/metrics", pod.name_any());
        served_metrics += &create_client()
            .await
            .request_text(http::Request::get(metrics_path).body(Vec::new()).unwrap())
            .await
            .unwrap();
    }
    for query in panel_queries.chain(rules["spec"]["groups"][0]["rules"].as_array().unwrap()) {
        let (expression_prefix, _) = query["expr"].as_str().unwrap().split_once('{').unwrap();
        let metric_name = expression_prefix.rsplit('(').next().unwrap();
        assert!(
            served_metrics.contains(&format!("\n{metric_name}"))
                || served_metrics.contains(&format!("TYPE {metric_name} ")),
            "{query}"
        );
    }
}

#[tokio::test]
async fn openshift_gets_security_context_constraints_and_no_fixed_user() {
    let kinds = ["SecurityContextConstraints", "Deployment", "Job", "DaemonSet"];
    assert!(render_objects(json!({}), &kinds[..1]).await.is_empty());
    let output = run_helm(&["template", "bellows", CHART_PATH, "--api-versions=security.openshift.io/v1"]).await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&output.unwrap_stdout()).unwrap();
    let [constraints, deployments, jobs, daemon_sets] =
        kinds.map(|kind| Vec::from_iter(objects.iter().filter(|object| object["kind"] == kind)));
    let users: Vec<_> = constraints.iter().map(|constraint| &constraint["users"][0]).collect();
    assert_eq!(
        users,
        [
            "system:serviceaccount:bellows-system:bellows-controller",
            "system:serviceaccount:bellows-system:bellows-node"
        ]
    );
    for workload in deployments.iter().chain(&jobs) {
        assert!(!workload.to_string().contains("runAsUser"), "{workload}");
    }
    assert!(deployments.iter().any(|deployment| deployment.to_string().contains("--platform-selinux-levels")));
    let plugin_container = &daemon_sets[0]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(plugin_container["securityContext"]["seLinuxOptions"]["type"], "spc_t");
}
