//! Tests that require KVM, vhost-net or cgroup v2. `cargo xtask test --vm-nodes` runs them.

mod autoscaling;
mod cpu;
mod devices;
mod hibernation;
mod memory;
mod migration;
mod nfs;

use bellows_tests::Vm;

#[derive(Debug, PartialEq)]
struct GuestSize {
    present_cpu_count: u32,
    online_cpu_count: u32,
    memory_mib: u64,
}

/// Reads the guest's size and asserts that it runs under KVM, in one command because an SSH login takes seconds.
async fn read_guest_size(vm: &Vm) -> GuestSize {
    let script = "dmesg | grep -o 'Hypervisor detected.*'; set /sys/devices/system/cpu/cpu[0-9]*; echo $#; nproc
        read _ kibibytes _ </proc/meminfo; echo $((kibibytes / 1024))";
    let output = vm.run_ssh(script).await;
    let ["Hypervisor detected: KVM", present_cpu_text, online_cpu_text, memory_mib_text] =
        Vec::from_iter(output.lines())[..]
    else {
        panic!("expected the KVM hypervisor line and three numbers, got: {output}")
    };
    GuestSize {
        present_cpu_count: present_cpu_text.parse().unwrap(),
        online_cpu_count: online_cpu_text.parse().unwrap(),
        memory_mib: memory_mib_text.parse().unwrap(),
    }
}
