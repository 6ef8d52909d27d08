//! Hibernation of other kinds of guest, and of a database.

use bellows_tests::hibernation::{hibernate_vm, try_hibernate, wait_for_hibernation, wait_for_wake};
use bellows_tests::postgres::Database;
use bellows_tests::{Sandbox, wait_until};
use serde_json::json;

#[tokio::test]
#[ignore = "slow"]
async fn neonvm_and_firmware_guests_wake_on_ssh_with_the_right_time() {
    let sandbox = Sandbox::new("hibernation-guests").await;
    let cloud_init_disks = json!([{ "name": "seed", "cloudInitNoCloud": { "userData": "#cloud-config\n" } }]);
    for (image_name, disks) in [("neonvm-disk", json!([])), ("firmware-qcow2", cloud_init_disks)] {
        let guest =
            json!({ "rootDisk": { "image": format!("localhost/bellows/{image_name}:dev") }, "cpus": { "max": 2 } });
        let spec = json!({ "hibernation": { "idleTimeoutSeconds": 10 }, "disks": disks, "guest": guest });
        let vm = sandbox.create_running_vm(image_name, spec).await;
        let try_get_boot_id =
            async || Some(vm.try_run_ssh("cat /proc/sys/kernel/random/boot_id").await).filter(|output| output.success);
        let boot_id = wait_until("an SSH login", try_get_boot_id).await.stdout;
        wait_for_hibernation(&vm).await;
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;

        let start_seconds = jiff::Timestamp::now().as_second();
        assert!(vm.run_ssh("date +%s").await.parse::<i64>().unwrap() >= start_seconds - 1, "{image_name}");
        assert_eq!(try_get_boot_id().await.unwrap().stdout, boot_id);
        vm.resize(json!(2), 2).await;
        assert_eq!(vm.get_guest_size().await.0, 2);
        hibernate_vm(&sandbox, &vm).await;
        vm.patch(json!({ "spec": { "runStrategy": "Halted" } })).await;
        let exit = vm.wait_for_status("stopped", |status| status.last_exit.is_some()).await.last_exit.unwrap();
        assert_eq!(exit.reason, "Halted", "{image_name}: {}", exit.message);
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn postgres_wakes_through_its_service_with_its_cache_and_an_open_session() {
    let sandbox = Sandbox::new("hibernation-postgres").await;
    let database =
        Database::start(&sandbox, "vm", json!({ "hibernation": {}, "guest": { "memorySlots": { "min": 3 } } })).await;
    let run_script = async |script: &str| database.run_in_client(script).await.unwrap_stdout();
    // The session has a temporary table, and then reads its next statement from a FIFO.
    run_script(
        "mkfifo /tmp/sql; (echo 'create temp table t as select 42'\\; ; cat /tmp/sql) 2>/dev/null | psql -At >/tmp/out 2>&1 &
        until [ -s /tmp/out ]; do sleep 0.1; done",
    )
    .await;
    let query = "psql -Atc 'explain (analyze, buffers) select sum(bid) from pgbench_accounts where aid < 5000'";
    run_script(query).await;

    hibernate_vm(&sandbox, &database.vm).await;
    let query_plan = run_script(query).await;
    assert!(query_plan.contains("shared hit=") && !query_plan.contains("read="), "{query_plan}");
    assert_eq!(wait_for_wake(&database.vm).await, "Traffic");
    assert_eq!(run_script("psql -Atc 'select count(*) from pgbench_accounts'").await, "100000");

    hibernate_vm(&sandbox, &database.vm).await;
    let script =
        "echo 'select * from t;' >/tmp/sql; until [ $(wc -l </tmp/out) -gt 1 ]; do sleep 0.1; done; tail -1 /tmp/out";
    assert_eq!(run_script(script).await, "42");
}

#[tokio::test]
#[ignore = "slow"]
async fn a_guest_that_was_started_without_hibernation_says_how_to_enable_it() {
    let sandbox = Sandbox::new("hibernation-disabled").await;
    let vm = sandbox.create_running_vm("vm", json!({})).await;
    let error_message = try_hibernate(&sandbox, &vm).await.stderr;
    assert!(error_message.contains("started without spec.hibernation"), "{error_message}");
    vm.patch(json!({ "spec": { "hibernation": {} } })).await;
    assert!(vm.wait_for_reason("RestartRequired", "SpecChanged").await.contains("spec.hibernation"));
}
