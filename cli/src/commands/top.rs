//! `top`. Each runner measures its own QEMU process, so no metrics server is needed and the values are current.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::pod::RUNNER_BINARY;
use bellows_protocol::qmp::wire;
use bellows_protocol::relay::Usage;
use bellows_shared::names::RUNNER_CONTAINER;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use super::list::{VmRow, format_optional};
use crate::cluster::Cluster;
use crate::selection::Selection;
use crate::{output, sizes, terminal, wait};

/// Each measured VM needs a connection and a process in its pod.
const MAX_MEASURED_VMS: usize = 200;
const MAX_CONCURRENCY: usize = 32;
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Top {
    #[command(flatten)]
    selection: Selection,
    /// The time between two measurements
    #[arg(long, default_value = "2s", value_parser = wait::parse_duration)]
    interval: Duration,
    /// Prints one table and exits, as when standard output is not a terminal
    #[arg(long = "once")]
    prints_one_table: bool,
    /// The sort order of the rows
    #[arg(long = "sort-by", value_name = "SORT_BY", default_value = "cpu")]
    sort_order: SortOrder,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortOrder {
    Cpu,
    Memory,
    Name,
}

/// A pod's namespace and name.
type PodKey = (String, String);

/// A running `bellows-runner relay usage`, which exits when its connection closes.
struct UsageStream {
    _process: AttachedProcess,
    request_writer: Pin<Box<dyn AsyncWrite>>,
    response_reader: BufReader<Pin<Box<dyn AsyncRead>>>,
    last_sample: Option<Usage>,
    /// CPU usage in millicores between the last two samples.
    cpu_millicores: Option<u64>,
}

impl Top {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let is_interactive = !self.prints_one_table && io::stdout().is_terminal();
        let mut streams = HashMap::new();
        for iteration in 0.. {
            let vms: Vec<VmRow> = self.selection.fetch_vms(cluster).await?;
            let warning = sample_vms(cluster, &vms, &mut streams).await;
            if is_interactive {
                let table = self.format_table(&vms, &streams);
                let lines =
                    table.split_inclusive('\n').take(terminal::get_row_count().unwrap_or(usize::MAX).saturating_sub(3));
                output::print_stdout(format!("{CLEAR_SCREEN}{}", lines.collect::<String>()));
            } else if iteration > 0 || streams.is_empty() {
                output::print_stdout(self.format_table(&vms, &streams));
                if let Some(warning) = warning {
                    output::print_note(warning);
                }
                break;
            }
            if is_interactive && let Some(warning) = warning {
                output::print_note(warning);
            }
            sleep(self.interval.max(Duration::from_millis(100))).await;
        }
        Ok(0)
    }

    fn format_table(&self, vms: &[VmRow], streams: &HashMap<PodKey, UsageStream>) -> String {
        let get_usage =
            |vm| get_pod_key(vm).and_then(|pod_key| streams.get(&pod_key)).map_or((None, None), UsageStream::get_usage);
        let mut vms: Vec<_> = vms.iter().map(|vm| (vm, get_usage(vm))).collect();
        vms.sort_by_key(|(_, (cpu_millicores, resident_bytes))| match self.sort_order {
            SortOrder::Cpu => std::cmp::Reverse(*cpu_millicores),
            SortOrder::Memory => std::cmp::Reverse(*resident_bytes),
            SortOrder::Name => std::cmp::Reverse(None),
        });
        let get_demand = |vm| streams.get(&get_pod_key(vm)?)?.last_sample?.demand;
        let header = "NAMESPACE NAME STATUS CPUS CPU-DEMAND CPU-USED MEMORY MEMORY-DEMAND RESIDENT NODE";
        let header: Vec<_> = header.split(' ').map(String::from).collect();
        let has_demand = vms.iter().any(|(vm, _)| get_demand(vm).is_some());
        let is_column_shown = |column_name: &str| match column_name {
            "NAMESPACE" => self.selection.all_namespaces,
            _ => has_demand || !column_name.ends_with("-DEMAND"),
        };
        let format_cpus =
            |millicores: Option<u64>| format_optional(millicores.map(|millicores| format!("{millicores}m")));
        let format_bytes = |bytes: Option<u64>| format_optional(bytes.map(sizes::format_approximate_size));
        let rows = vms.into_iter().map(|(vm, (cpu_millicores, resident_bytes))| {
            let ([cpu_cell, memory_cell], demand) = (vm.format_size(), get_demand(vm));
            let memory_demand = demand.and_then(|demand| demand.memory);
            vec![
                vm.metadata.namespace.clone(),
                vm.metadata.name.clone(),
                vm.format_state(),
                cpu_cell,
                format_cpus(demand.map(|demand| demand.cpu_millis.into())),
                format_cpus(cpu_millicores),
                memory_cell,
                format_bytes(memory_demand.map(|memory| memory.used_bytes.max(memory.working_set_bytes))),
                format_bytes(resident_bytes),
                format_optional(vm.status.node.as_ref()),
            ]
        });
        let select_columns = |row: Vec<String>| {
            let cells = row.into_iter().zip(&header).filter(|(_, column_name)| is_column_shown(column_name));
            cells.map(|(cell, _)| cell).collect()
        };
        output::format_table(&[header.clone()].into_iter().chain(rows).map(select_columns).collect::<Vec<_>>())
    }
}

/// Returns `None` unless the VM's QEMU is running.
fn get_pod_key(vm: &VmRow) -> Option<PodKey> {
    let has_qemu = vm.status.memory_size.is_some() && vm.format_state() != "Hibernated";
    Some((vm.metadata.namespace.clone(), vm.status.pod_name.clone().filter(|_| has_qemu)?))
}

/// Samples each running VM, opening and closing streams as VMs start and stop. Returns a warning if some are not
/// measured.
async fn sample_vms(cluster: &Cluster, vms: &[VmRow], streams: &mut HashMap<PodKey, UsageStream>) -> Option<String> {
    let pod_keys: Vec<_> = vms.iter().filter_map(get_pod_key).collect();
    let mut warning = (pod_keys.len() > MAX_MEASURED_VMS)
        .then(|| format!("only {MAX_MEASURED_VMS} of {} running VMs are measured; select fewer", pod_keys.len()));
    let mut previous_streams = std::mem::take(streams);
    let samples = pod_keys.into_iter().take(MAX_MEASURED_VMS).map(|pod_key| {
        let usage_stream = previous_streams.remove(&pod_key);
        async move {
            let sample = async {
                let usage_stream = match usage_stream {
                    Some(usage_stream) => usage_stream,
                    None => UsageStream::open_stream(cluster, &pod_key).await?,
                };
                usage_stream.read_sample().await
            };
            let usage_stream = timeout(SAMPLE_TIMEOUT, sample)
                .await
                .with_context(|| format!("the runner did not respond within {SAMPLE_TIMEOUT:?}"))
                .flatten();
            usage_stream
                .with_context(|| format!("cannot read the resource usage of pod {}", pod_key.1))
                .map(|usage_stream| (pod_key, usage_stream))
        }
    });
    let mut samples = stream::iter(samples).buffer_unordered(MAX_CONCURRENCY);
    while let Some(sample) = samples.next().await {
        match sample {
            Ok((pod_key, usage_stream)) => drop(streams.insert(pod_key, usage_stream)),
            Err(error) => warning = Some(output::format_error_chain(&error)),
        }
    }
    warning
}

impl UsageStream {
    async fn open_stream(cluster: &Cluster, (namespace, pod_name): &PodKey) -> Result<Self> {
        let params = AttachParams::default().container(RUNNER_CONTAINER).stdin(true).stderr(false);
        let pod_api = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        let mut process = pod_api
            .exec(pod_name, [RUNNER_BINARY, "relay", "usage"], &params)
            .await
            .with_context(|| format!("cannot exec in pod {pod_name} (requires create on pods/exec)"))?;
        let request_writer =
            process.stdin().with_context(|| format!("the exec session in pod {pod_name} has no stdin"))?;
        let response_reader =
            process.stdout().with_context(|| format!("the exec session in pod {pod_name} has no stdout"))?;
        let response_reader = BufReader::new(Box::pin(response_reader) as _);
        Ok(Self {
            _process: process,
            request_writer: Box::pin(request_writer),
            response_reader,
            last_sample: None,
            cpu_millicores: None,
        })
    }

    async fn read_sample(mut self) -> Result<Self> {
        self.request_writer.write_all(b"\n").await?;
        let current_sample: Usage = serde_json::from_slice(
            &wire::read_line(&mut self.response_reader).await?.context("the usage stream was closed")?,
        )?;
        self.cpu_millicores = self.last_sample.replace(current_sample).and_then(|previous_sample| {
            let scaled_cpu_time =
                current_sample.cpu_millis.checked_sub(previous_sample.cpu_millis)?.checked_mul(1000)?;
            scaled_cpu_time.checked_div(current_sample.elapsed_millis.checked_sub(previous_sample.elapsed_millis)?)
        });
        Ok(self)
    }

    fn get_usage(&self) -> (Option<u64>, Option<u64>) {
        (self.cpu_millicores, self.last_sample.map(|usage| usage.resident_bytes))
    }
}
