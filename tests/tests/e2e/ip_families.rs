//! Guests' traffic in each of the cluster's IP families. `cargo xtask test --ip-family ipv6` runs only these tests.

use std::net::{IpAddr, SocketAddr};

use bellows_tests::link_local::LinkLocalServer;
use bellows_tests::migration::migrate_vm;
use bellows_tests::registry::create_ready_pod;
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, Vm, environment, wait_until};
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

const HTTP_PORT: u16 = 8080;

fn has_ipv6() -> bool {
    environment::get_env_var("BELLOWS_IP_FAMILY") != "ipv4"
}

/// Creates a Service, and returns its address in each of the cluster's IP families.
async fn create_service(sandbox: &Sandbox, service_name: &str, label: (&str, &str), port: u16) -> Vec<SocketAddr> {
    let spec =
        json!({ "selector": { label.0: label.1 }, "ports": [{ "port": port }], "ipFamilyPolicy": "PreferDualStack" });
    let service: Service = sandbox.create_object(json!({ "metadata": { "name": service_name }, "spec": spec })).await;
    let addresses =
        service.spec.unwrap().cluster_ips.unwrap().into_iter().map(|ip| (ip.parse::<IpAddr>().unwrap(), port).into());
    let addresses: Vec<SocketAddr> = addresses.collect();
    assert_eq!(addresses.iter().any(SocketAddr::is_ipv6), has_ipv6(), "{addresses:?}");
    addresses
}

/// Starts a web server in a plain pod, behind the Service `peer`. Returns that Service's name and addresses.
async fn start_peer(sandbox: &Sandbox) -> Vec<String> {
    let script =
        format!("echo peer >/tmp/name; head -c 1000000 /dev/zero >/tmp/large; exec httpd -f -p {HTTP_PORT} -h /tmp");
    create_ready_pod(sandbox, "peer", json!({ "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script] }), json!([]))
        .await;
    let addresses = create_service(sandbox, "peer", ("app", "peer"), HTTP_PORT).await;
    addresses.iter().map(ToString::to_string).chain([format!("peer:{HTTP_PORT}")]).collect()
}

async fn wait_for_client_output(sandbox: &Sandbox, script: &str, expected_prefix: &str) {
    wait_until(&format!("`{script}` to print {expected_prefix}"), async || {
        sandbox.run_in_client_pod(script).await.stdout.starts_with(expected_prefix).then_some(())
    })
    .await;
}

async fn assert_services_work(sandbox: &Sandbox, vm: &Vm, vm_addresses: &[SocketAddr], peer_hosts: &[String]) {
    for address in vm_addresses {
        wait_for_client_output(sandbox, &format!("timeout 3 wget -qO- http://{address}/hostname"), "vm-").await;
    }
    for host in peer_hosts {
        assert_eq!(vm.run_ssh(&format!("timeout 60 wget -qO- http://{host}/large | wc -c")).await, "1000000", "{host}");
    }
}

#[tokio::test]
async fn a_vm_boots_scales_uses_services_and_migrates() {
    let sandbox = Sandbox::new("ip-families").await;
    let guest = json!({
        "command": ["sh", "-c", format!("httpd -p 80 -h /etc; exec httpd -f -p {HTTP_PORT} -h /etc")],
        "cpus": { "max": 2 },
        "memorySlots": { "max": 3 },
        "ports": [{ "port": 1024, "endPort": 65535 }],
    });
    let (vm, peer_hosts, vm_addresses) = tokio::join!(
        sandbox.create_running_vm("vm", json!({ "guest": guest })),
        start_peer(&sandbox),
        create_service(&sandbox, "vm", ("vm.neon.tech/name", "vm"), HTTP_PORT)
    );
    assert_services_work(&sandbox, &vm, &vm_addresses, &peer_hosts).await;

    for pod_ip in vm.get_pod().await.status.unwrap().pod_ips.unwrap() {
        let format_url = |port| format!("http://{}/hostname", SocketAddr::new(pod_ip.ip.parse().unwrap(), port));
        assert!(vm.run_ssh(&format!("wget -qO- {}", format_url(HTTP_PORT))).await.starts_with("vm-"));
        // The guest must not reach its runner's control port.
        let control_output = vm.try_run_ssh(&format!("wget -qO- {}", format_url(20183))).await;
        assert!(control_output.stderr.contains("refused"), "{control_output:?}");
        // Port 80 is not in `spec.guest.ports`, and 20022 is the agent's SSH port.
        for closed_port in [80, 20022] {
            let output = sandbox.run_in_client_pod(&format!("wget -qO- {}", format_url(closed_port))).await;
            assert!(output.stderr.contains("refused"), "port {closed_port}: {output:?}");
        }
    }
    if has_ipv6() {
        let server = LinkLocalServer::start_ipv6("secret");
        let wget_script = format!("wget -qO- {}", server.get_url());
        assert!(vm.try_run_ssh(&wget_script).await.stderr.contains("refused"));
        assert_eq!(server.get_connection_count(), 0);
        assert_eq!(sandbox.run_in_client_pod(&wget_script).await.unwrap_stdout(), "secret");
    }

    let (_, initial_memory_mib) = vm.get_guest_size().await;
    vm.resize(json!(2), 3).await;
    migrate_vm(&sandbox, "migration", json!({})).await;
    assert_eq!(vm.get_guest_size().await, (2, initial_memory_mib + 128));
    assert_services_work(&sandbox, &vm, &vm_addresses, &peer_hosts).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_cloud_image_gets_its_addresses_routes_and_name_servers_automatically() {
    let sandbox = Sandbox::new("ip-families-cloud").await;
    // Without netplan, cloud-init takes an entry's key as the interface's name, and ignores search domains by default.
    let network_data = "version: 2\nethernets: {eth0: {dhcp4: true, dhcp6: true, \
        dhcp4-overrides: {use-domains: true}, dhcp6-overrides: {use-domains: true}}}";
    let spec = json!({
        "disks": [{ "name": "seed", "cloudInitNoCloud": { "userData": "#cloud-config\ndisable_root: false", "networkData": network_data } }],
        "guest": {
            "rootDisk": { "image": "localhost/bellows/debian-cloud:dev" },
            "memorySlots": { "min": 6 },
            "ports": [{ "port": 22 }],
        },
    });
    let (vm, peer_hosts, ssh_addresses) = tokio::join!(
        sandbox.create_vm("vm", spec),
        start_peer(&sandbox),
        create_service(&sandbox, "vm", ("vm.neon.tech/name", "vm"), 22)
    );
    // Waits for each boot stage, because under emulation the boot exceeds the timeout of a single wait.
    vm.wait_for_status("running", |status| status.has_running_phase()).await;
    wait_until("cloud-init to start", async || vm.get_log().await.contains("running 'init-local'").then_some(())).await;
    vm.wait_for_ready().await;
    for address in ssh_addresses {
        wait_for_client_output(&sandbox, &format!("nc -w 3 {} 22 </dev/null", address.ip()), "SSH-2.0").await;
    }
    // The image has no resolver service, so the test writes the lease's DNS settings to /etc/resolv.conf.
    let resolver_script =
        r"sed -n 's/^DNS=/nameserver /p; s/^DOMAINS=/search /p' /run/systemd/netif/state >/etc/resolv.conf";
    wait_until("an SSH login", async || vm.try_run_ssh(resolver_script).await.success.then_some(())).await;
    for host in peer_hosts {
        let script = format!(
            "cat /etc/resolv.conf >&2; python3 -c \"import urllib.request as u; print(u.urlopen('http://{host}/name').read())\""
        );
        assert_eq!(vm.run_ssh(&script).await, r"b'peer\n'", "{host}");
    }
}
