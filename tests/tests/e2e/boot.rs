//! Booting a VM, with the names and behaviour that NeonVM's users rely on.

use bellows_certs::{Credentials, Identity, tls};
use bellows_protocol::control::QueryState;
use bellows_protocol::qmp::Client;
use bellows_shared::names::{format_runner_secret_name, format_ssh_secret_name};
use bellows_shared::vm::{Phase, VirtualMachine, condition};
use bellows_tests::{Sandbox, Vm, build_vm_manifest, controller, format_timeout_flag, run_with_timeout, wait_until};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::ResourceExt;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::test]
async fn a_vm_boots_with_neonvms_names_within_eight_api_requests() {
    let sandbox = Sandbox::new("boot").await;
    let vm = sandbox.create_vm("db", json!({ "tolerations": [{ "key": "vms", "operator": "Exists" }] })).await;
    sandbox.run_kubectl(&["wait", "neonvm/db", "--for=condition=Ready", &format_timeout_flag()]).await.unwrap_stdout();

    let (status, pod) = (vm.get_status().await, vm.get_pod().await);
    assert_eq!((status.phase, status.restart_count), (Some(Phase::Running), 0));
    assert_eq!(
        (status.cpus.unwrap().to_string(), status.memory_size.unwrap().to_string()),
        ("1".into(), "256Mi".into())
    );
    assert!(
        status.is_condition_true(condition::AVAILABLE)
            && status.is_condition_true(condition::POD_SCHEDULED)
            && !status.is_condition_true(condition::DEGRADED)
    );
    assert_eq!(status.qos_class.as_deref(), Some("Burstable"));
    assert_eq!(vm.run_ssh("id -u; hostname").await, format!("0\nvm-{}", pod.name_any()));

    assert_eq!(pod.labels()["app.kubernetes.io/name"], "NeonVM");
    assert_eq!(pod.annotations()["vm.neon.tech/usage"], r#"{"cpu":"1","memory":"256Mi"}"#);
    let spec = pod.spec.unwrap();
    assert_eq!((&*spec.containers[0].name, &spec.node_name), ("neonvm-runner", &status.node));
    assert!(spec.tolerations.unwrap().iter().any(|toleration| toleration.key.as_deref() == Some("vms")));
    assert!(
        spec.volumes.unwrap().iter().all(|volume| volume.host_path.is_none() && !volume.name.starts_with("kube-api"))
    );

    assert_eq!(status.ssh_secret_name.as_deref(), Some("ssh-neonvm-db"));
    let secret = sandbox.get_api::<Secret>().get(&format_ssh_secret_name("db")).await.unwrap();
    assert_eq!((secret.type_.as_deref(), secret.immutable), (Some("kubernetes.io/ssh-auth"), Some(true)));
    assert!(secret.data.unwrap()["ssh-publickey"].0.starts_with(b"ssh-ed25519 "));

    let node_selector = format!("--field-selector=status.node={}", status.node.unwrap());
    let table = sandbox.run_kubectl(&["get", "vm", &node_selector]).await.unwrap_stdout();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(5).collect();
    assert_eq!(row, ["db", "Running", "true", "1", "256Mi"]);
    assert_eq!(
        sandbox.run_kubectl(&["get", "vm", "--field-selector=status.node=other", "-o=name"]).await.unwrap_stdout(),
        ""
    );

    let requests = controller::list_requests(&sandbox.name);
    // Two Secrets, the pod, three statuses, the PodDisruptionBudget and the readiness gate.
    assert!(requests.iter().filter(|request| *request != "create events").count() <= 8, "{requests:?}");
    assert!(controller::get_metric("vm_creation_to_vm_running_duration_seconds_count").await >= 1.0);
}

#[tokio::test]
async fn a_service_reaches_a_guest_port_once_the_readiness_probe_passes() {
    let sandbox = Sandbox::new("service").await;
    let probe = json!({
        "httpGet": { "path": "/ready", "port": "web" },
        "periodSeconds": 1,
        "failureThreshold": 1,
        "timeoutSeconds": 10,
    });
    let vm = sandbox
        .create_vm("web", json!({ "readinessProbe": probe, "guest": { "ports": [{ "name": "web", "port": 8080 }] } }))
        .await;
    let spec = json!({ "selector": { "vm.neon.tech/name": "web" }, "ports": [{ "port": 80, "targetPort": "web" }] });
    let service: Service = sandbox.create_object(json!({ "metadata": { "name": "web" }, "spec": spec })).await;
    let fetch_command = format!("timeout 3 wget -qO- http://{}/page", service.spec.unwrap().cluster_ip.unwrap());

    vm.wait_for_reason(condition::READY, "ProbeFailing").await;
    vm.run_ssh("mkdir /www; echo hello > /www/page; httpd -p 8080 -h /www").await;
    assert!(!sandbox.run_in_client_pod(&fetch_command).await.success);

    vm.run_ssh("touch /www/ready").await;
    vm.wait_for_ready().await;
    wait_until("the Service to serve /page", async || {
        (sandbox.run_in_client_pod(&fetch_command).await.stdout == "hello\n").then_some(())
    })
    .await;

    vm.run_ssh("rm /www/ready").await;
    vm.wait_for_reason(condition::READY, "ProbeFailing").await;
    wait_until("the Service to remove the endpoint", async || {
        (!sandbox.run_in_client_pod(&fetch_command).await.success).then_some(())
    })
    .await;
}

#[tokio::test]
async fn qmp_accepts_a_port_forward_and_rejects_unauthorized_clients() {
    let sandbox = Sandbox::new("qmp-access").await;
    let vm = sandbox.create_running_vm("vm", json!({ "enableQmpManual": true })).await;
    let (pod_name, pod_ip) = (vm.get_pod_name().await, vm.get_status().await.pod_ip.unwrap());

    let mut forwarder = vm.pods.portforward(&pod_name, &[20184]).await.unwrap();
    let mut greeting = String::new();
    BufReader::new(forwarder.take_stream(20184).unwrap()).read_line(&mut greeting).await.unwrap();
    assert!(greeting.starts_with(r#"{"QMP""#), "{greeting}");

    let build_query_command =
        |port| format!(r#"(echo '{{"execute":"query-status","id":1}}'; sleep 1) | nc -w 2 {pod_ip} {port}"#);
    let (control_port_output, manual_port_output) = (
        sandbox.run_in_client_pod(&build_query_command(20183)).await,
        sandbox.run_in_client_pod(&build_query_command(20184)).await,
    );
    assert!(control_port_output.success && !control_port_output.stdout.contains('{'), "{control_port_output:?}");
    assert!(!manual_port_output.success && manual_port_output.stdout.is_empty(), "{manual_port_output:?}");

    // The strongest credential that a tenant can obtain: a certificate with the expected CA and VM UID, but the
    // runner's role.
    let secret = sandbox.get_api::<Secret>().get(&format_runner_secret_name("vm")).await.unwrap();
    let tls_config = tls::build_client_config(&Credentials::from_secret_data(&secret.data.unwrap()).unwrap()).unwrap();
    let server_name = Identity::for_runner(&vm.get_object().await.uid().unwrap()).to_dns_name().try_into().unwrap();
    // The runner closes a connection that does not begin its handshake promptly, so this one is opened last.
    let mut forwarder = vm.pods.portforward(&pod_name, &[20183]).await.unwrap();
    let handshake =
        tokio_rustls::TlsConnector::from(tls_config).connect(server_name, forwarder.take_stream(20183).unwrap());
    let stream = run_with_timeout("the TLS handshake", handshake).await;
    // In TLS 1.3, a client sees the rejection of its certificate only after the handshake.
    assert!(Client::new(stream.unwrap()).0.execute(&QueryState {}).await.is_err());
}

#[tokio::test]
async fn an_unquoted_fraction_is_accepted_and_a_size_above_max_is_rejected() {
    let sandbox = Sandbox::new("fraction").await;
    let build_vm_with_cpus =
        |cpus| build_vm_manifest("vm", json!({ "runStrategy": "Halted", "guest": { "cpus": cpus } }));
    let rejection = sandbox
        .try_create_object::<VirtualMachine>(build_vm_with_cpus(json!({ "use": 6, "max": 4 })))
        .await
        .unwrap_err();
    assert!(rejection.to_string().contains("spec.guest.cpus.use"), "{rejection}");

    Vm::from_object(&sandbox, &sandbox.create_object(build_vm_with_cpus(json!({ "min": 0.25 }))).await)
        .wait_for_reason(condition::READY, "Stopped")
        .await;
    let cpus_json = sandbox.run_kubectl(&["get", "vm", "vm", "-o=jsonpath={.spec.guest.cpus}"]).await.unwrap_stdout();
    assert_eq!(cpus_json, r#"{"max":"250m","min":"250m","use":"250m"}"#);
}
