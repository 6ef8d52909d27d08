//! The overlay network and secondary interfaces, checked from inside guests.

use bellows_shared::ip_pool::IpPool;
use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::vm::{DevicePhase, InterfaceStatus, VirtualMachineStatus};
use bellows_tests::cluster::run_on_node;
use bellows_tests::network::{CONTROL_PLANE_ADDRESS, build_overlay_config, create_network_attachment};
use bellows_tests::{Sandbox, Vm, create_operation, wait_for_object, wait_for_operation, wait_until};
use kube::Api;
use serde_json::{Value, json};

fn find_interface<'a>(status: &'a VirtualMachineStatus, interface_name: &str) -> Option<&'a InterfaceStatus> {
    status.interfaces.iter().find(|interface| interface.name.as_deref() == Some(interface_name))
}

async fn wait_for_interface_phase(vm: &Vm, interface_name: &str, phase: DevicePhase) -> InterfaceStatus {
    let is_satisfied = |status: &VirtualMachineStatus| {
        find_interface(status, interface_name).is_some_and(|interface| interface.phase == Some(phase))
    };
    find_interface(&vm.wait_for_status(&format!("{phase:?} on {interface_name}"), is_satisfied).await, interface_name)
        .unwrap()
        .clone()
}

/// Returns one line with the MAC, MTU and IPv4 address for each guest interface except eth0.
async fn list_guest_interfaces(vm: &Vm) -> String {
    vm.run_ssh(
        "cd /sys/class/net; for nic in $(ls | grep 'eth[1-9]'); do
            echo $(cat $nic/address $nic/mtu) $(ip -o -4 address show $nic | awk '{ print $4 }')
        done",
    )
    .await
}

async fn restart_vm(sandbox: &Sandbox, vm: &Vm) {
    create_operation(sandbox, "restart", json!({ "action": "Restart" })).await;
    wait_for_operation(sandbox, "restart").await;
    assert_eq!(vm.wait_for_ready().await.restart_count, 1);
}

fn build_ping_command(address: &str) -> String {
    format!("ping -c 1 -W 20 -I eth1 {address}")
}

#[tokio::test]
async fn an_overlay_address_is_reachable_from_another_node_survives_a_restart_and_is_released() {
    let sandbox = Sandbox::new("overlay").await;
    let build_spec_on_node =
        |node: &str| json!({ "nodeSelector": { "kubernetes.io/hostname": node }, "extraNetwork": { "enable": true } });
    let mut neonvm_image_spec = build_spec_on_node("node-2");
    neonvm_image_spec["extraNetwork"]["interface"] = json!("lan.0");
    neonvm_image_spec["guest"] =
        json!({ "rootDisk": { "image": "localhost/bellows/neonvm-disk:dev" }, "command": ["true"] });
    let (vm, peer_vm) = tokio::join!(
        sandbox.create_running_vm("vm", build_spec_on_node("node-1")),
        sandbox.create_running_vm("peer", neonvm_image_spec)
    );

    let status = vm.get_status().await;
    let (address, mac_address) =
        (status.extra_net_ip.unwrap(), wait_for_interface_phase(&vm, "extraNetwork", DevicePhase::Ready).await.mac);
    assert_eq!(status.extra_net_mask.unwrap(), "255.255.0.0");
    let expected_interface = format!("{} 1500 {address}/16", mac_address.as_ref().unwrap());
    assert_eq!(list_guest_interfaces(&vm).await, expected_interface);
    wait_until("the peer's SSH server", async || peer_vm.try_run_ssh("true").await.success.then_some(())).await;
    peer_vm.run_ssh(&build_ping_command(&address)).await;

    // The port is not in `spec.guest.ports`, and the transfer is larger than one MTU.
    vm.run_ssh("setsid sh -c 'nc -l -p 7000 -e head -c 3000000 /dev/zero' </dev/null >/dev/null 2>&1 &").await;
    let download_script = format!("nc {address} 7000 -e sh -c 'wc -c >/run/bytes'; cat /run/bytes");
    wait_until("the transfer to complete", async || {
        (peer_vm.try_run_ssh(&download_script).await.stdout.trim() == "3000000").then_some(())
    })
    .await;

    // Linux would reply to an ARP request for any of the pod's addresses, if the request reached the pod's stack.
    let build_arping_command = |address: &str| format!("arping -f -w 2 -I eth1 {address}");
    vm.run_ssh(&build_arping_command(CONTROL_PLANE_ADDRESS)).await;
    let pod_ip = status.pod_ip.unwrap();
    let (vm_output, peer_output) =
        tokio::join!(async { vm.try_run_ssh(&build_arping_command(&pod_ip)).await }, async {
            peer_vm.try_run_ssh(&build_arping_command(&pod_ip)).await
        });
    for arping_output in [vm_output, peer_output] {
        assert!(arping_output.stdout.contains("Received 0 response"), "{arping_output:?}");
    }

    // A stale neighbor entry, as from an earlier VM with this address.
    let run_neighbor_command =
        |arguments: String| run_on_node("control-plane", &format!("ip neighbor {arguments} dev neon-br0"));
    run_neighbor_command(format!("replace {address} lladdr 02:00:00:00:00:01 nud stale")).unwrap_stdout();
    restart_vm(&sandbox, &vm).await;
    wait_until("the guest to announce its address", async || {
        run_neighbor_command(format!("show {address}")).stdout.contains(mac_address.as_ref().unwrap()).then_some(())
    })
    .await;
    assert_eq!(list_guest_interfaces(&vm).await, expected_interface);
    peer_vm.run_ssh(&build_ping_command(&address)).await;

    let (pools, allocation_id) =
        (Api::namespaced(sandbox.client.clone(), "neonvm-system"), format!("{}/vm", sandbox.name));
    let has_allocation =
        |pool: &IpPool| pool.spec.allocations.values().any(|allocation| allocation.id == allocation_id);
    assert!(has_allocation(&pools.get("neonvm-10.100.0.0-16").await.unwrap()));
    vm.delete().await;
    wait_for_object(&pools, "neonvm-10.100.0.0-16", "free of the VM's allocation", |pool| !has_allocation(pool)).await;
}

#[tokio::test]
async fn interfaces_are_hotplugged_and_unplugged_or_wait_for_the_next_start() {
    let sandbox = Sandbox::new("interfaces").await;
    let mut small_mtu_config = build_overlay_config(None);
    small_mtu_config["mtu"] = json!(1400);
    small_mtu_config["bridge"] = json!("br-small");
    create_network_attachment(&sandbox, "hotplug", build_overlay_config(Some("10.100.1.2/16")), true).await;
    create_network_attachment(&sandbox, "coldplug", small_mtu_config, false).await;
    let vm = sandbox.create_running_vm("vm", json!({})).await;
    let pod_name = vm.get_pod_name().await;
    let set_hotplug_state = async |state: &str| {
        let hotplugged_interface = json!({ "name": "hotplug", "multus": { "networkName": "hotplug" }, "state": state });
        let cold_plugged_interface =
            json!({ "name": "coldplug", "multus": { "networkName": "coldplug" }, "macAddress": "02:AB:00:00:00:01" });
        vm.patch(json!({ "spec": { "networks": [hotplugged_interface, cold_plugged_interface] } })).await;
    };
    let unplug_interface = async || {
        set_hotplug_state("absent").await;
        vm.wait_for_status("no longer reporting the interface hotplug", |status| {
            find_interface(status, "hotplug").is_none()
        })
        .await;
    };

    set_hotplug_state("up").await;
    let hotplugged_interface = wait_for_interface_phase(&vm, "hotplug", DevicePhase::Ready).await;
    assert_eq!(hotplugged_interface.ip_address.unwrap(), "10.100.1.2");
    let expected_interface = format!("{} 1500 10.100.1.2/16", hotplugged_interface.mac.unwrap());
    assert_eq!(list_guest_interfaces(&vm).await, expected_interface);
    vm.run_ssh(&build_ping_command(CONTROL_PLANE_ADDRESS)).await;
    let pending_message = wait_for_interface_phase(&vm, "coldplug", DevicePhase::Pending).await.message.unwrap();
    assert!(pending_message.contains("migration") && pending_message.contains("start"), "{pending_message}");

    unplug_interface().await;
    assert_eq!(list_guest_interfaces(&vm).await, "");
    assert_eq!(
        vm.run_in_runner(&["sh", "-c", "ls /sys/class/net | grep tap | grep -vx tap-router"]).await.unwrap_stdout(),
        "tap0"
    );

    set_hotplug_state("up").await;
    wait_for_interface_phase(&vm, "hotplug", DevicePhase::Ready).await;
    assert_eq!(list_guest_interfaces(&vm).await, expected_interface);
    vm.run_ssh(&build_ping_command(CONTROL_PLANE_ADDRESS)).await;
    assert_eq!(vm.get_pod_name().await, pod_name);

    restart_vm(&sandbox, &vm).await;
    wait_for_interface_phase(&vm, "coldplug", DevicePhase::Ready).await;
    let interfaces = list_guest_interfaces(&vm).await;
    assert!(interfaces.lines().count() == 2 && interfaces.contains(&expected_interface), "{interfaces}");
    unplug_interface().await;
    assert_eq!(list_guest_interfaces(&vm).await, "02:ab:00:00:00:01 1400");
}

#[tokio::test]
async fn a_uefi_guest_gets_its_overlay_address_and_that_of_an_added_interface_by_dhcp() {
    let sandbox = Sandbox::new("dhcp").await;
    create_network_attachment(&sandbox, "lan", build_overlay_config(Some("10.100.1.3/24")), true).await;
    let spec = json!({
        "extraNetwork": { "enable": true },
        "disks": [{ "name": "seed", "cloudInitNoCloud": { "userData": "#cloud-config" } }],
        "guest": {
            "rootDisk": { "image": "localhost/bellows/firmware-qcow2:dev" },
            "firmware": { "bootloader": { "efi": {} } },
        },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    let request_lease = async |interface_name: &str| {
        let dhcp_command = format!(
            "ip link set {interface_name} up && \
             udhcpc -qnf -i {interface_name} -s /etc/dhcp-script >&2 && cat /run/lease"
        );
        wait_until("a DHCP lease", async || Some(vm.try_run_ssh(&dhcp_command).await).filter(|output| output.success))
            .await
            .stdout
    };

    let (overlay_lease, address) = (request_lease("eth1").await, vm.get_status().await.extra_net_ip.unwrap());
    assert!(
        overlay_lease.contains(&format!("ip={address}\n")) && !overlay_lease.contains("router="),
        "{overlay_lease}"
    );
    vm.run_ssh(&build_ping_command(CONTROL_PLANE_ADDRESS)).await;

    vm.patch(json!({ "spec": { "networks": [{ "name": "lan", "multus": { "networkName": "lan" } }] } })).await;
    request_lease("eth2").await;
    let interfaces = list_guest_interfaces(&vm).await;
    assert!(interfaces.contains(&format!("{address}/16")) && interfaces.ends_with("10.100.1.3/24"), "{interfaces}");
}

/// Uses the fields of NeonVM's example VM and example migration.
#[tokio::test]
async fn neonvms_examples_are_admitted() {
    let sandbox = Sandbox::new("examples").await;
    let build_config_map = |key: &str| json!({ "name": "config", "items": [{ "key": key, "path": key }] });
    let ports = [("postgres", 5432), ("pooler", 5432), ("host-metrics", 9100), ("metrics", 9187)];
    let ports: Vec<Value> = ports.map(|(name, port)| json!({ "name": name, "port": port })).into();
    let spec = json!({
        "cpuScalingMode": "SysfsScaling",
        "extraNetwork": { "enable": true },
        "guest": {
            "cpus": { "min": 1, "use": 2, "max": 4 },
            "memorySlotSize": "1Gi",
            "memorySlots": { "min": 1, "use": 2, "max": 2 },
            "rootDisk": { "image": "localhost/postgres:15", "size": "8Gi" },
            "args": ["-c", "config_file=/etc/postgresql/postgresql.conf"],
            "env": [{ "name": "PGDATA", "value": "/var/lib/postgresql" }],
            "ports": ports,
        },
        "disks": [
            { "name": "data", "mountPath": "/var/lib/postgresql", "emptyDisk": { "size": "16Gi" } },
            { "name": "postgres", "mountPath": "/etc/postgresql", "configMap": build_config_map("postgresql.conf") },
            { "name": "vector", "mountPath": "/etc/vector", "configMap": build_config_map("vector.yaml") },
            { "name": "cache", "mountPath": "/neonvm/cache", "tmpfs": { "size": "1Gi" } },
        ],
    });
    let vm = sandbox.create_vm("example", spec).await;
    let migration =
        json!({ "metadata": { "name": "example" }, "spec": { "vmName": "example", "allowPostCopy": false } });
    sandbox.create_object::<VirtualMachineMigration>(migration).await;
    let status = vm.wait_for_status("assigned an address", |status| status.extra_net_ip.is_some()).await;
    assert!(status.extra_net_ip.unwrap().starts_with("10.100.128."));
}
