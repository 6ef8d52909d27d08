//! `status`: a human-readable description of a VM's status.

use anyhow::Result;
use bellows_shared::vm::{LastExit, PrintableStatus, RunStrategy, VirtualMachine, VirtualMachineStatus, condition};
use jiff::Timestamp;
use kube::ResourceExt;

use super::list::{self, format_optional};
use super::volumes;
use crate::cluster::Cluster;
use crate::output::{self, Format};
use crate::progress::find_blocking_reason;
use crate::selection::Selection;
use crate::sizes;

/// The suggested action for each condition reason.
const HINTS_BY_REASON: &[(&[&str], &str)] = &[
    (&["Unschedulable"], "Free resources on a node, or lower the VM's size or constraints."),
    (&["NotScheduled"], "Check spec.schedulerName."),
    (
        &["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"],
        "Check the image's name and spec.imagePullSecrets.",
    ),
    (&["FailedCreate"], "Check the namespace's quotas and Pod Security level."),
    (&["FailedAttachVolume", "FailedMapVolume"], "Check the volume's CSI driver, and that no other node uses it."),
    (&["PodResizeUnsupported"], "Set resizePods to false in the VirtualMachineConfig, and restart the VM."),
    (&["FailedMount"], "Create the missing object, and the VM starts automatically."),
    (&["RunnerUnreachable"], "Check that NetworkPolicies let the controller reach spec.qmp on the pod."),
    (
        &["NodeLost"],
        "If the node is off, taint it node.kubernetes.io/out-of-service, to restart the VM on another node.",
    ),
    (&["GuestOutOfMemory"], "Increase the VM's memory. `kubectl vm logs --previous` shows its last output."),
    (
        &["OOMKilled"],
        "Check spec.podResources and the setting memoryOverhead. `kubectl vm logs --previous` shows its last output.",
    ),
    (
        &[
            "CommandFailed",
            "GuestPanicked",
            "KvmInternalError",
            "QemuDied",
            "RunnerExited",
            "StartFailed",
            "BootTimeout",
        ],
        "`kubectl vm logs --previous` shows its last output.",
    ),
    (&["VolumeFull"], "Free space on the volume, or expand it."),
    (&["ProbeFailing", "Booting", "RebootLoop"], "`kubectl vm logs` shows the guest's output."),
    (
        &["NoRoomOnNode"],
        "The resize proceeds when the node has capacity; `kubectl vm migrate` moves the VM to another node.",
    ),
    (&["PodResizeRefused"], "Check the namespace's ResourceQuota and LimitRange."),
    (&["MemoryInUse"], "Free memory in the guest, or request a larger size."),
    (
        &["GuestIgnoresHotplug"],
        "The guest needs the virtio_mem driver, and qemu-guest-agent if it boots through firmware.",
    ),
    (&["RestartRequired", "RunnerUnsupported"], "`kubectl vm restart` applies it."),
    (&["DiskIoError"], "Check the volume's storage. The request is retried every few seconds."),
    (&["Paused"], "`kubectl vm unpause` resumes it."),
];

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    selection: Selection,
    /// Prints the objects in this format instead
    #[arg(short, long)]
    output: Option<Format>,
}

impl Status {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        if let Some(format) = self.output.filter(Format::is_object_format) {
            return list::print_objects(&self.selection, cluster, format).await;
        }
        let vms: Vec<VirtualMachine> = self.selection.fetch_vms(cluster).await?;
        if vms.is_empty() {
            self.selection.print_empty_notice(cluster);
        }
        output::print_stdout(vms.iter().map(describe_vm).collect::<Vec<_>>().join("\n"));
        Ok(0)
    }
}

fn describe_vm(vm: &VirtualMachine) -> String {
    let status = vm.status.clone().unwrap_or_default();
    let qualified_name = format!("{}/{}", vm.namespace().unwrap_or_default(), vm.name_any());
    let state = match status.printable_status {
        Some(PrintableStatus::Running) if status.ready == Some(true) => "running and ready".into(),
        Some(PrintableStatus::Running) => "running, but not ready".into(),
        Some(PrintableStatus::Stopped) => "stopped".into(),
        Some(printable_status) if status.ready == Some(true) => {
            format!("ready ({})", output::format_variant(printable_status))
        }
        Some(printable_status) => format!("not ready ({})", output::format_variant(printable_status)),
        None => "new".into(),
    };
    let explanations: String =
        list_explanations(vm, &status).iter().map(|explanation| format!("{explanation}\n")).collect();
    let details: Vec<_> =
        list_details(vm, &status).into_iter().map(|(label, text)| vec![format!("  {label}"), text]).collect();
    output::sanitize_text(&format!("{qualified_name} is {state}.\n{explanations}")) + &output::format_table(&details)
}

fn list_explanations(vm: &VirtualMachine, status: &VirtualMachineStatus) -> Vec<String> {
    let format_with_hint = |prefix: &str, reason: &str, message: &str| {
        let hint = HINTS_BY_REASON.iter().find(|(reasons, _)| reasons.contains(&reason)).map_or("", |(_, hint)| hint);
        format!("{prefix}: {}. {hint}", message.trim_end_matches(['.', '\n'])).trim_end().to_owned()
    };
    let mut explanations = Vec::new();
    if status.desired_generation < vm.metadata.generation {
        explanations.push(
            "The controller has not observed the current spec. If this persists, check that Bellows is running.".into(),
        );
    }
    if status.printable_status == Some(PrintableStatus::Stopped) {
        let cause = match vm.spec.get_run_strategy() {
            RunStrategy::Halted => "Its run strategy is Halted".into(),
            strategy => format!("Its run strategy, {strategy:?}, does not start it now"),
        };
        explanations.push(format!("{cause}. `kubectl vm start` starts it."));
    }
    explanations
        .extend(find_blocking_reason(status).map(|(reason, message)| format_with_hint("Reason", reason, message)));
    if let Some(failure) = &status.start_failure {
        let retry_delay_seconds = failure.retry_after_timestamp.0.duration_since(Timestamp::now()).as_secs().max(0);
        explanations.push(format!(
            "Consecutive failed starts: {}. The next retry is in {retry_delay_seconds}s.",
            failure.consecutive_fail_count
        ));
    }
    let find_false_condition = |condition_type| {
        status
            .find_condition(condition_type)
            .filter(|condition| condition.status == "False" && status.pod_name.is_some())
    };
    let notable_conditions = [
        ("It is paused", status.find_condition(condition::PAUSED).map(|condition| (&*condition.reason, condition))),
        (
            "Its freeze expired",
            status.find_condition(condition::FREEZE_EXPIRED).map(|condition| (&*condition.reason, condition)),
        ),
        (
            "It is not at its desired size",
            find_false_condition(condition::RESIZED).map(|condition| (&*condition.reason, condition)),
        ),
        (
            "Part of its spec is not applied",
            status.find_condition(condition::RESTART_REQUIRED).map(|condition| ("RestartRequired", condition)),
        ),
        (
            "It cannot migrate",
            find_false_condition(condition::LIVE_MIGRATABLE).map(|condition| (&*condition.reason, condition)),
        ),
    ];
    explanations.extend(notable_conditions.into_iter().filter_map(|(prefix, condition)| {
        let (reason, condition) = condition?;
        Some(format_with_hint(
            prefix,
            reason,
            if condition.message.is_empty() { &condition.reason } else { &condition.message },
        ))
    }));
    explanations
}

fn describe_exit(exit: &LastExit) -> String {
    let discard_notice = if exit.root_disk_discarded { ". Changes to the root disk were discarded" } else { "" };
    format!("{}: {}{discard_notice}", exit.reason, exit.message)
}

fn list_details(vm: &VirtualMachine, status: &VirtualMachineStatus) -> Vec<(&'static str, String)> {
    let size = vm.spec.guest.resolve_size().ok().filter(|_| vm.spec.instancetype.is_none());
    let format_amount = |current_amount: String, desired_and_bounds: Option<(String, String)>| match desired_and_bounds
    {
        Some((desired_amount, bounds)) => format!("current {current_amount}, desired {desired_amount}, range {bounds}"),
        None => format!("current {current_amount}"),
    };
    let autoscaling = status.autoscaling.as_deref();
    let cpu_range = size.map(|size| {
        (autoscaling.map_or(size.cpus.used, |desired| desired.cpus).to_string(), sizes::format_bounds(size.cpus))
    });
    let memory_range = size.map(|size| {
        (autoscaling.map_or(size.memory.used, |desired| desired.memory).to_string(), sizes::format_bounds(size.memory))
    });
    let mut details = vec![
        ("Instance type", vm.spec.instancetype.as_ref().map(|instancetype| instancetype.name.clone())),
        ("CPUs", Some(format_amount(status.cpus.map_or("none".into(), |cpus| cpus.to_string()), cpu_range))),
        (
            "Memory",
            Some(format_amount(status.memory_size.map_or("none".into(), |bytes| bytes.to_string()), memory_range)),
        ),
        ("Autoscaling", autoscaling.map(|decision| format!("{}: {}", decision.reason, decision.message))),
        ("Root disk", vm.spec.guest.root_disk.as_ref().and_then(list::format_root_disk)),
        ("Pod", status.pod_name.clone()),
        ("Node", status.node.clone()),
        ("Address", status.pod_ip.clone()),
        ("Overlay address", status.extra_net_ip.clone()),
        ("Restarts", (status.restart_count > 0).then(|| status.restart_count.to_string())),
        ("Last run", status.last_exit.as_deref().map(describe_exit)),
    ];
    details.extend(status.volume_status.iter().map(|volume| {
        (
            "Volume",
            Some(format!("{}, on PVC {}: {}", volume.name, volume.claim_name, volumes::format_volume_progress(volume))),
        )
    }));
    details.extend(status.interfaces.iter().map(|interface| {
        let interface_name = format_optional(interface.name.as_ref().or(interface.interface_name.as_ref()));
        let attributes =
            [interface.phase.map(output::format_variant), interface.ip_address.clone(), interface.message.clone()];
        (
            "Interface",
            Some([interface_name].into_iter().chain(attributes.into_iter().flatten()).collect::<Vec<_>>().join(", ")),
        )
    }));
    details.extend(status.migration.iter().map(|migration_record| {
        let message_suffix =
            migration_record.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        (
            "Migration",
            Some(format!(
                "{}, {}{message_suffix}",
                migration_record.name,
                output::format_variant(migration_record.stage)
            )),
        )
    }));
    details.into_iter().filter_map(|(label, text)| Some((label, text?.replace('\n', " ")))).collect()
}
