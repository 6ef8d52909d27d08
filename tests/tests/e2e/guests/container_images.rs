//! Plain container images as VMs.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bellows_tests::cluster::run_command;
use bellows_tests::http_proxy::HttpProxy;
use bellows_tests::postgres::Database;
use bellows_tests::registry::{self, PLAIN_IMAGE, REGISTRY_ADDRESS};
use bellows_tests::{Sandbox, Vm, create_operation, wait_until};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{follow_log_to_exit, run_vm_to_exit, wait_for_log};

#[tokio::test]
async fn a_plain_image_runs_its_entrypoint_as_its_user_with_its_files_intact() {
    let sandbox = Sandbox::new("plain").await;
    registry::start_registry(&sandbox, Some(REGISTRY_ADDRESS)).await;
    let build_spec = |pull_secrets: Value| {
        let guest = json!({ "rootDisk": { "image": PLAIN_IMAGE }, "env": [{ "name": "OVERRIDDEN", "value": "spec" }] });
        json!({
            "imagePullSecrets": pull_secrets,
            "service_links": true,
            "terminationGracePeriodSeconds": 100,
            "guest": guest,
        })
    };
    let rejected_spec = build_spec(json!([{ "name": "invalid-credentials" }]));
    let (exit, ()) =
        tokio::join!(run_vm_to_exit(&sandbox, "rejected", rejected_spec), run_with_local_credentials(&sandbox));
    assert!(exit.message.contains("set spec.guest.command") && exit.message.contains("authorized"), "{exit:?}");

    let vm = sandbox
        .create_running_vm(
            "vm",
            build_spec(json!([{ "name": "invalid-credentials" }, { "name": "valid-credentials" }])),
        )
        .await;
    wait_for_log(&vm, "70000 in /app: kept spec").await;
    let inspect_script =
        "cd /data; stat -c '%u:%g %a %Y' private; stat -c %h hard; readlink soft; cat hard long*/* /volume/seed
        echo; basename long*/*; echo $REGISTRY_SERVICE_HOST; ls -A /";
    let expected_output = "70002:70002 4710 1000000000\n2\n../missing\nlinkedlongseed\nit's \"naïve\", $(id)\n10.96.0.250\n\
        .bellows\napp\ndata\ndev\netc\nlost+found\nproc\nsys\nvolume";
    assert_eq!(vm.run_ssh(inspect_script).await, expected_output);
    let extended_attributes =
        vm.run_ssh("getfattr -d /data/private; getfattr -n security.capability /data/private").await;
    assert!(
        extended_attributes.contains("user.note=\"test-value\"")
            && extended_attributes.contains("security.capability="),
        "{extended_attributes}"
    );
    vm.run_in_runner(&["scp", "guest-vm:/data/private", "/tmp"]).await.unwrap_stdout();

    // The registry's tag has a different entrypoint. The one that was read by digest is cached in the status, so a
    // restart needs no registry.
    let root_image =
        vm.wait_for_status("reporting its root image", |status| status.root_image.is_some()).await.root_image.unwrap();
    assert_eq!(root_image.entrypoint, ["/app/busybox", "sh", "-c"]);
    sandbox.run_kubectl(&["delete", "pod", "registry"]).await.unwrap_stdout();
    let first_pod_name = vm.get_pod_name().await;
    create_operation(&sandbox, "restart", json!({ "action": "Restart" })).await;
    vm.wait_for_status("restarted", |status| {
        status.ready == Some(true) && status.pod_name.as_ref() != Some(&first_pod_name)
    })
    .await;
    wait_for_log(&vm, "70000 in /app: kept spec").await;

    let log = follow_log_to_exit(&vm, vm.delete()).await;
    assert!(log.contains("received the stop signal") && log.contains("ShutDown: "), "{log}");
}

/// Checks that `kubectl vm run` fills in the command of an image whose registry only the user's machine can read.
async fn run_with_local_credentials(sandbox: &Sandbox) {
    let secret_data = sandbox.get_api::<Secret>().get("valid-credentials").await.unwrap().data.unwrap();
    let (directory, proxy) = (tempfile::tempdir().unwrap(), HttpProxy::start_for_host());
    let auth = BASE64_STANDARD.encode("tenant:valid-password");
    let docker_config = json!({ "auths": { format!("{REGISTRY_ADDRESS}:5000"): { "auth": auth } } });
    fs::write(directory.path().join("config.json"), docker_config.to_string()).unwrap();
    fs::write(directory.path().join("ca.crt"), &secret_data["ca.crt"].0).unwrap();
    let script = r#"DOCKER_CONFIG=$1 SSL_CERT_FILE=$1/ca.crt HTTPS_PROXY=$2 NO_PROXY=127.0.0.1 \
        kubectl vm run local --namespace "$3" --image "$4" --memory 256Mi"#;
    let arguments = ["-c", script, "sh", directory.path().to_str().unwrap(), &proxy.url, &sandbox.name, PLAIN_IMAGE];
    run_command("sh", &arguments, "").await.unwrap_stdout();
    let vm = Vm::from_object(sandbox, &sandbox.get_api().get("local").await.unwrap());
    assert_eq!(vm.get_object().await.spec.guest.command[..3], ["/app/busybox", "sh", "-c"]);
    wait_for_log(&vm, "70000 in /app: kept image").await;
}

#[tokio::test]
#[ignore = "slow"]
async fn postgres_loses_no_transaction_while_it_is_scaled_up_and_down() {
    let sandbox = Sandbox::new("postgres").await;
    let guest = json!({ "cpus": { "min": 1, "max": 3 }, "memorySlots": { "min": 4, "max": 12 } });
    let database = Database::start(&sandbox, "db", json!({ "guest": guest })).await;
    let vm = &database.vm;
    let run_in_client = async |script: &str| database.run_in_client(script).await;

    let count_transactions =
        async || run_in_client("psql -Atc 'select count(*) from pgbench_history'").await.unwrap_stdout();
    let mut resize_count = 0;
    let resize_loop = async {
        for (cpu_count, slot_count) in [(3, 12), (1, 4)].into_iter().cycle() {
            let previous_transaction_count = count_transactions().await;
            wait_until("the transaction count to increase", async || {
                (count_transactions().await != previous_transaction_count).then_some(())
            })
            .await;
            vm.resize(json!(cpu_count), slot_count).await;
            resize_count += 1;
        }
    };
    let pgbench_report = tokio::select! {
        pgbench_report = run_in_client("pgbench -n -c 4 -T 60") => pgbench_report.unwrap_stdout(),
        () = resize_loop => unreachable!("the resize loop is infinite"),
    };
    assert!(resize_count >= 4, "expected at least 4 resizes, got {resize_count}");
    assert!(pgbench_report.contains("number of failed transactions: 0 "), "{pgbench_report}");
    assert!(
        pgbench_report.contains(&format!("actually processed: {}\n", count_transactions().await)),
        "{pgbench_report}"
    );
    assert_eq!(vm.get_status().await.restart_count, 0);
}
