use super::*;
use crate::qemu::block::Format;
use crate::qemu::description::{Board, KERNEL_PATH};

fn build_machine() -> MachineDescription {
    MachineDescription {
        name: "vm".into(),
        uuid: "6a1a24a1-4061-4607-8bf4-a3963d0c5895".into(),
        board: Board { machine_type: "pc-q35-10.0".into(), smbios: Vec::new(), cpu_model: None, topology: [1, 4, 1] },
        accelerator: Accelerator::Kvm,
        size: MachineSize {
            cpu_count: 2,
            max_cpu_count: 4,
            all_cpus_present: false,
            min_memory_bytes: 256 * MIB,
            memory_bytes: 320 * MIB,
            max_memory_bytes: 448 * MIB,
        },
        loader: Loader::Kernel { image: KERNEL_PATH.into(), movable_ratio: None, append: None },
        disks: vec![Disk::from_raw_file("rootdisk", "/disk", false)],
        nic: Nic { driver: "virtio-net-pci".into(), mac: [2, 0, 0, 0, 0, 1] },
        host_devices: Vec::new(),
    }
}

/// Returns the value of each occurrence of `flag`, one per line.
fn get_flag_values(machine: &MachineDescription, flag: &str) -> String {
    let launch_options = LaunchOptions {
        kvm_descriptor: Some(3),
        log_descriptor: 4,
        tap_queues: vec![5, 6, 7, 8],
        socket_directory: "/run".into(),
        ..LaunchOptions::default()
    };
    let arguments = build_arguments(machine, &launch_options);
    arguments.windows(2).filter(|pair| pair[0] == flag).map(|pair| &*pair[1]).collect::<Vec<_>>().join("\n")
}

#[test]
fn hotpluggable_memory_is_block_aligned_and_starts_at_the_requested_size() {
    assert_eq!(get_flag_values(&build_machine(), "-m"), format!("{}B,maxmem={}B", 256 * MIB, 512 * MIB));
    assert!(get_flag_values(&build_machine(), "-device").contains(&format!("requested-size={}", 64 * MIB)));
}

#[test]
fn fixed_memory_has_no_virtio_mem_device() {
    let mut machine = build_machine();
    machine.size.memory_bytes = 256 * MIB;
    machine.size.max_memory_bytes = 256 * MIB;
    assert!(!get_flag_values(&machine, "-device").contains("virtio-mem"));
}

#[test]
fn maxcpus_limits_online_cpus_when_all_are_present() {
    let mut machine = build_machine();
    machine.size.all_cpus_present = true;
    assert!(get_flag_values(&machine, "-smp").starts_with("4,maxcpus=4"));
    assert!(get_flag_values(&machine, "-append").ends_with(" maxcpus=2"));
}

#[test]
fn an_emulated_kernel_boots_on_one_cpu() {
    let machine = MachineDescription { accelerator: Accelerator::Emulator { tsc_khz: 1 }, ..build_machine() };
    assert!(get_flag_values(&machine, "-append").contains(" maxcpus=1 "));
}

#[test]
fn commas_in_option_values_are_escaped() {
    let mut machine = build_machine();
    machine.board.smbios.push(("serial".into(), "a,path=/etc/shadow".into()));
    assert!(get_flag_values(&machine, "-smbios").ends_with(",serial=a,,path=/etc/shadow"));
}

#[test]
fn the_backing_file_in_a_qcow2_header_is_never_opened() {
    let mut machine = build_machine();
    machine.disks[0].top.format = Format::Qcow2;
    machine.disks[0].base = Some(Layer { file: File::Descriptor(7), format: Format::Qcow2 });
    let node: serde_json::Value = serde_json::from_str(&get_flag_values(&machine, "-blockdev")).unwrap();
    assert_eq!(node["backing"]["file"]["filename"], "/dev/fdset/7");
    assert_eq!(node["backing"].get("backing"), Some(&serde_json::Value::Null));
}

#[test]
fn a_pvc_disk_is_raw_and_honours_flushes_in_every_cache_mode() {
    for cache in [CacheMode::None, CacheMode::WriteThrough, CacheMode::WriteBack] {
        let mut machine = build_machine();
        machine.disks[0].top =
            PvcDisk { descriptor: 7, is_block: false, cache, uses_locks: true, sector_bytes: 512 }.into();
        let node: serde_json::Value = serde_json::from_str(&get_flag_values(&machine, "-blockdev")).unwrap();
        assert_eq!((&node["driver"], &node["file"]["locking"]), (&"raw".into(), &"on".into()));
        assert_eq!(node["cache"], serde_json::json!({ "direct": cache == CacheMode::None }));
        assert_eq!(get_flag_values(&machine, "-device").contains("write-cache=off"), cache == CacheMode::WriteThrough);
    }
}

#[test]
fn devices_do_not_depend_on_the_boot_cpu_count() {
    let source_machine = build_machine();
    let mut target_machine = build_machine();
    target_machine.size.cpu_count = 1;
    let devices = get_flag_values(&source_machine, "-device");
    assert_eq!(devices, get_flag_values(&target_machine, "-device"));
    for property in ["num-queues=4", "num_queues=4", "block-size=2097152", "vectors=10", "host_uso=off"] {
        assert!(devices.contains(property), "{property} is missing from {devices}");
    }
}

#[test]
fn only_a_write_to_a_read_only_disk_fails_in_the_guest() {
    let mut machine = build_machine();
    assert!(get_flag_values(&machine, "-device").contains("rerror=stop,werror=stop"));
    machine.disks[0].read_only = true;
    assert!(get_flag_values(&machine, "-device").contains("rerror=stop,werror=report"));
}

#[test]
fn every_machine_has_a_balloon_with_free_page_reporting() {
    let expected_device = "virtio-balloon-pci,id=balloon,addr=1f.7,free-page-reporting=on";
    let mut machine = build_machine();
    assert!(get_flag_values(&machine, "-device").contains(expected_device));
    machine.loader = Loader::Firmware { efi: None, tablet: false };
    assert!(get_flag_values(&machine, "-device").contains(expected_device));
    machine.size.memory_bytes = 256 * MIB;
    machine.size.max_memory_bytes = 256 * MIB;
    assert!(get_flag_values(&machine, "-device").contains(expected_device));
}

#[test]
fn kvm_uses_the_inherited_descriptor() {
    assert_eq!(get_flag_values(&build_machine(), "-accel"), "kvm,device=/dev/fdset/3");
}

#[test]
fn a_description_round_trips_through_json() {
    let kernel_boot_machine = build_machine();
    let mut firmware_boot_machine = build_machine();
    let efi = Efi { variables: "/variables".into(), secure_boot: true };
    firmware_boot_machine.loader = Loader::Firmware { efi: Some(efi), tablet: true };
    firmware_boot_machine.accelerator = Accelerator::Emulator { tsc_khz: 2_400_000 };
    firmware_boot_machine.board.smbios.push(("serial".into(), "a,b".into()));
    firmware_boot_machine.disks[0].base = Some(Layer { file: File::Descriptor(9), format: Format::Qcow2 });
    let pvc = PvcDisk {
        descriptor: 10,
        is_block: true,
        cache: CacheMode::WriteThrough,
        uses_locks: false,
        sector_bytes: 4096,
    };
    firmware_boot_machine.disks.push(Disk { bus: Bus::Scsi, ..Disk::new("data", pvc.into(), true) });
    for machine in [kernel_boot_machine, firmware_boot_machine] {
        let json = serde_json::to_string(&machine).unwrap();
        assert_eq!(serde_json::from_str::<MachineDescription>(&json).unwrap(), machine);
    }
}
