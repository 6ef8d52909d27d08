//! Benchmarks on the embedded cluster. Each measures its baseline in the same run.

mod admission;
mod autoscaling;
mod controller;
mod guests;
mod hibernation;
mod hotplug;
mod import;
mod migration;
mod node_agent;
mod plugin;
mod process;
mod report;
mod scale;
mod scaling;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::report::Row;

type Benchmark = fn() -> LocalBoxFuture<'static, Vec<Row>>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("admission", || admission::measure_reviews().boxed_local()),
    ("start", || guests::measure_start_time().boxed_local()),
    ("guest", || guests::measure_throughput().boxed_local()),
    ("scaling", || scaling::measure_scaling().boxed_local()),
    ("autoscaling-cpu", || autoscaling::cpus::measure_cpu_scale_up().boxed_local()),
    ("autoscaling-memory", || autoscaling::memory::measure_allocation().boxed_local()),
    ("autoscaling-postgres", || autoscaling::postgres::measure_pgbench().boxed_local()),
    ("autoscaling-idle", || autoscaling::idle::measure_sampling_cost().boxed_local()),
    ("hibernation", || hibernation::measure_wake(hibernation::SMALL_CASE).boxed_local()),
    ("hibernation-large", || hibernation::measure_wake(hibernation::LARGE_CASE).boxed_local()),
    ("hibernation-density", || hibernation::measure_density().boxed_local()),
    ("agent", || node_agent::measure_agent_memory().boxed_local()),
    ("import", || import::measure_import().boxed_local()),
    ("hotplug", || hotplug::measure_hotplug().boxed_local()),
    ("migration", || migration::measure_migration().boxed_local()),
    ("idle", || controller::measure_idle_cost().boxed_local()),
    ("rollout", || controller::measure_rollout().boxed_local()),
    ("validate", || plugin::measure_validation().boxed_local()),
    ("list", || plugin::measure_vm_listing().boxed_local()),
    ("sharing", || scale::sharing::measure_sharing().boxed_local()),
];

/// Runs last, because it leaves the cluster busy deleting its VMs.
const SCALE_BENCHMARK: &str = "scale";

#[derive(Parser)]
struct Options {
    /// The benchmarks to run. By default, all.
    #[arg(value_name = "NAMES")]
    benchmark_names: Vec<String>,
    /// The path of the JSON report.
    #[arg(long = "json", value_name = "JSON", default_value = "target/bench.json")]
    report_path: PathBuf,
    /// The number of VMs that `scale` simulates.
    #[arg(long = "vms", value_name = "VMS", default_value_t = 5000)]
    #[arg(value_parser = clap::value_parser!(u16).range(scale::MIN_VM_COUNT..))]
    vm_count: u16,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let known_names: Vec<_> =
        BENCHMARKS.iter().map(|(benchmark_name, _)| *benchmark_name).chain([SCALE_BENCHMARK]).collect();
    for benchmark_name in &options.benchmark_names {
        ensure!(
            known_names.contains(&benchmark_name.as_str()),
            "unknown benchmark {benchmark_name}; expected one of: {}",
            known_names.join(", ")
        );
    }

    let scale_benchmark = (SCALE_BENCHMARK, scale::measure_scale(options.vm_count.into()).boxed_local());
    let mut rows = Vec::new();
    for (benchmark_name, benchmark) in
        BENCHMARKS.iter().map(|(benchmark_name, benchmark)| (*benchmark_name, benchmark())).chain([scale_benchmark])
    {
        if options.benchmark_names.is_empty()
            || options.benchmark_names.iter().any(|selected_name| selected_name == benchmark_name)
        {
            eprintln!("running {benchmark_name}");
            rows.extend(benchmark.await);
            // Write after each benchmark, so that a later failure does not lose these results.
            std::fs::write(&options.report_path, serde_json::to_vec_pretty(&rows)?)
                .with_context(|| format!("cannot write {}", options.report_path.display()))?;
        }
    }
    print!("{}", report::format_table(&rows));
    Ok(())
}
