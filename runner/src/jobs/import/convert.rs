//! Copies disks with qemu-img. It parses untrusted input, so it runs unprivileged and never probes a format.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use bellows_protocol::import::SCRATCH_DIRECTORY;
use serde_json::{Value, json};

use super::progress::Progress;
use super::target::{HEAD_BYTES, Head, MISMATCH_MESSAGE, Mode, Target};
use crate::qemu;

pub fn convert_qcow2(image_path: &Path, size_bytes: u64, target: &Target) -> Result<Head> {
    let source = json!({ "driver": "qcow2", "backing": null, "file": { "driver": "file", "filename": image_path } });
    copy_disk(&source, size_bytes, target, |_| {}).context("cannot convert the image from qcow2 to raw")
}

pub fn copy_nbd_export(socket_path: &Path, export_name: &str, target: &Target) -> Result<Head> {
    let source = json!({ "driver": "nbd", "export": export_name, "server": { "type": "unix", "path": socket_path } });
    let child = build_unprivileged_command("qemu-img")
        .args(["info", "--output=json", &format_range_filename(&source, 0, None)])
        .spawn()?;
    let output = wait_for_stdout(child).with_context(|| format!("cannot read the source PVC {export_name}"))?;
    let image_info: Value = serde_json::from_slice(&output)?;
    let size_bytes =
        image_info["virtual-size"].as_u64().context("qemu-img info reported no virtual-size for the source")?;
    target.reserve_clone_capacity(size_bytes)?;
    let mut progress = Progress::default();
    copy_disk(&source, size_bytes, target, |percent| progress.report_progress(percent, Some(100)))
        .with_context(|| format!("cannot copy the source PVC {export_name}"))
}

fn copy_disk(source: &Value, size_bytes: u64, target: &Target, mut report_progress: impl FnMut(u64)) -> Result<Head> {
    let head_bytes = size_bytes.min(HEAD_BYTES as u64);
    if size_bytes > head_bytes {
        let mut command = build_body_command(source, head_bytes, size_bytes, target);
        // qemu-img reopens the file. On NFS with `root_squash`, the file belongs to the anonymous user and group.
        let mut child = command.gid(target.file.metadata()?.gid()).stdin(target.file.try_clone()?).spawn()?;
        let mut has_mismatch = false;
        // qemu-img rewrites one progress line, such as `(12.50/100%)`.
        for line in BufReader::new(child.stdout.take().context("qemu-img's stdout is not piped")?).split(b'\r') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            has_mismatch |= line.contains("Content mismatch");
            if let Some(percent) = line.split(['(', '.']).nth(1).and_then(|digits| digits.parse().ok()) {
                report_progress(percent);
            }
        }
        let exit_result = wait_for_stdout(child);
        ensure!(!has_mismatch, MISMATCH_MESSAGE);
        exit_result?;
    }
    let head_path = Path::new(SCRATCH_DIRECTORY).join("head");
    File::create(&head_path)?;
    let arguments = ["convert", "-O", "raw", &format_range_filename(source, 0, Some(head_bytes))];
    wait_for_stdout(
        build_unprivileged_command("qemu-img").args(arguments).arg(qemu::chown_to_qemu(&head_path)?).spawn()?,
    )?;
    Ok(Head { content: fs::read(head_path)?, disk_bytes: size_bytes })
}

/// Writes or compares the bytes from `start_offset` to `end_offset`. The target's file must be its standard input.
fn build_body_command(source: &Value, start_offset: u64, end_offset: u64, target: &Target) -> Command {
    let driver = if target.is_device() { "host_device" } else { "file" };
    let body_filename = format_range_filename(source, start_offset, None);
    let mut command = build_unprivileged_command("qemu-img");
    match target.mode {
        Mode::Write { unwritten_reads_as_zero } => {
            let file_options = format!("file.driver={driver},file.filename=/dev/stdin,file.locking=off");
            let target_options = format!("driver=raw,offset={start_offset},{file_options}");
            command.args(["convert", "-p", "-n", "-W", "--target-image-opts"]);
            command.args(unwritten_reads_as_zero.then_some("--target-is-zero")).args([body_filename, target_options]);
        }
        Mode::Compare { .. } => {
            let file_node = json!({ "driver": driver, "filename": "/dev/stdin", "locking": "off" });
            let target_filename = format_range_filename(&file_node, start_offset, Some(end_offset - start_offset));
            command.args(["compare", "-p", &body_filename, &target_filename]);
        }
    }
    command
}

/// Returns the `json:` filename by which qemu-img opens a byte range of `source`.
fn format_range_filename(source: &Value, offset: u64, size_bytes: Option<u64>) -> String {
    let mut options = json!({ "driver": "raw", "offset": offset, "file": source });
    if let Some(size_bytes) = size_bytes {
        options["size"] = size_bytes.into();
    }
    format!("json:{options}")
}

/// Builds a command for `program` that can read neither the Secrets nor the job spec.
pub fn build_unprivileged_command(program: &str) -> Command {
    let mut command = Command::new(Path::new("/usr/bin").join(program));
    command.env_clear().uid(qemu::QEMU_USER_ID).gid(qemu::QEMU_USER_ID);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Waits for `child` and returns its stdout. If it fails, the error contains its stderr.
pub fn wait_for_stdout(child: Child) -> Result<Vec<u8>> {
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    Ok(output.stdout)
}
