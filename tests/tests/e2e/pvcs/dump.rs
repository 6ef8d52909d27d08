//! The MemoryDump operation.

use std::fs;

use bellows_shared::names::MEMORY_DUMP_ANNOTATION;
use bellows_shared::operation::OperationPhase;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, create_operation, disks, wait_for_object, wait_for_operation};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use serde_json::json;

const ELF_TYPE_CORE: [u8; 2] = [4, 0];

#[tokio::test]
async fn a_dump_is_an_elf_core_of_the_guest_and_unlocks_its_pvc() {
    let sandbox = Sandbox::new("dump").await;
    let dump_volume = VolumeSpec::new_filesystem(512).create_pvc(&sandbox, "dumps").await;
    let _small_volume = VolumeSpec::new_filesystem(64).create_pvc(&sandbox, "small").await;
    let nearly_full_volume =
        VolumeSpec::new_filesystem(512).with_free_space(16).create_pvc(&sandbox, "nearly-full").await;
    let vm = sandbox.create_running_vm("vm", json!({ "guest": { "memorySlots": { "use": 3, "max": 8 } } })).await;
    let marker = vm.run_ssh("cat /proc/sys/kernel/random/uuid | tee /dev/shm/marker").await;

    for (pvc_name, expected_message) in [("small", "the dump needs"), ("nearly-full", "bytes free")] {
        create_operation(&sandbox, pvc_name, json!({ "action": "MemoryDump", "claimName": pvc_name })).await;
        let rejected_status = wait_for_operation(&sandbox, pvc_name).await;
        assert_eq!(rejected_status.phase, OperationPhase::Failed);
        assert!(
            rejected_status.message.as_ref().is_some_and(|message| message.contains(expected_message)),
            "{rejected_status:?}"
        );
    }
    assert_eq!(nearly_full_volume.run_script("ls -A").await.unwrap_stdout(), "");

    create_operation(&sandbox, "dump", json!({ "action": "MemoryDump", "claimName": "dumps" })).await;
    let status = wait_for_operation(&sandbox, "dump").await;
    assert_eq!(status.phase, OperationPhase::Succeeded, "{status:?}");
    let file_name = status.file_name.unwrap();
    assert_eq!(dump_volume.run_script("ls -A").await.unwrap_stdout(), file_name);
    let core_dump = fs::read(dump_volume.get_path().join(&file_name)).unwrap();
    assert_eq!((&core_dump[..4], &core_dump[16..18]), (&b"\x7fELF"[..], &ELF_TYPE_CORE[..]));
    assert!(
        (384 << 20..416 << 20).contains(&core_dump.len()),
        "the dump must contain only plugged memory, but has {} bytes",
        core_dump.len()
    );
    dump_volume.run_script(&format!("grep -qF {marker} {file_name}")).await.unwrap_stdout();
    assert_eq!(vm.run_ssh("cat /dev/shm/marker").await, marker);

    let has_dump_annotation = |pvc: &PersistentVolumeClaim| {
        pvc.annotations().get(MEMORY_DUMP_ANNOTATION).is_some_and(|annotation| annotation.contains(&file_name))
    };
    wait_for_object(&sandbox.get_api(), "dumps", "annotated", has_dump_annotation).await;
    let other_vm =
        sandbox.create_vm("other", json!({ "paused": true, "disks": [disks::build_raw_disk("dumps")] })).await;
    other_vm.wait_for_status("assigned a pod", |status| status.pod_name.is_some()).await;
}
