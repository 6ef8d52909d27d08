//! PostgreSQL under a `pgbench` load that rises and falls.

use std::time::{Duration, Instant};

use bellows_shared::quantity::Quantity;
use bellows_tests::postgres::Database;
use bellows_tests::{Sandbox, Vm};
use serde_json::json;
use tokio::time::sleep;

use super::plot::{self, Panel};
use crate::report::Row;

/// The client count and the seconds of each phase.
const PHASES: [(u32, u64); 5] = [(0, 25), (1, 15), (4, 20), (1, 15), (0, 45)];
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const PLOT_PATH: &str = "target/autoscaling.svg";
const MAX_CPUS: f64 = 4.0;

/// Seconds since the start of the load, and a value.
type Series = Vec<(f64, f64)>;

#[derive(Default)]
struct LoadResult {
    transaction_rates: Series,
    transaction_count: f64,
    failed_count: f64,
    reserved_cpus: Series,
    reserved_gib: Series,
    duration_seconds: f64,
}

pub async fn measure_pgbench() -> Vec<Row> {
    let sandbox = Sandbox::new("autoscaling-postgres").await;
    // A readiness probe that runs a program is itself a load for an emulated guest.
    let probe = json!({ "exec": null, "tcpSocket": { "port": 5432 }, "periodSeconds": 10 });
    let fixed_guest = json!({ "cpus": { "min": MAX_CPUS }, "memorySlots": { "min": 24 } });
    let autoscaled_spec = json!({
        "readinessProbe": probe,
        "autoscaling": { "scaleDownDelaySeconds": 10 },
        "guest": { "cpus": { "min": "250m", "use": 1, "max": MAX_CPUS }, "memorySlots": { "min": 3, "max": 24 } },
    });
    let (autoscaled, fixed) = tokio::join!(
        Database::start(&sandbox, "auto", autoscaled_spec),
        Database::start(&sandbox, "fixed", json!({ "readinessProbe": probe, "guest": fixed_guest }))
    );
    // Warm-up, because the emulator translates code on its first execution.
    for database in [&autoscaled, &fixed] {
        database.run_in_client("pgbench -n -c 4 -T 3").await.unwrap_stdout();
    }
    let (fixed_cpu_request, fixed_memory_gib) = read_requests(&fixed.vm).await;
    // The order autoscaled, fixed, fixed, autoscaled cancels a linear drift in the host's speed.
    let first_result = run_sampled_load(&autoscaled, fixed_cpu_request).await;
    let fixed_results = [run_load(&fixed, false).await, run_load(&fixed, false).await];
    let results = [first_result, run_sampled_load(&autoscaled, fixed_cpu_request).await];

    let ([_, result], [_, fixed_result]) = (&results, &fixed_results);
    let duration_seconds = result.duration_seconds;
    let to_constant_series = |value| vec![(0.0, value), (duration_seconds, value)];
    let panels = [
        Panel {
            title: "Transactions per second",
            autoscaled: &result.transaction_rates,
            fixed: &fixed_result.transaction_rates,
        },
        Panel {
            title: "CPUs that the pod reserves",
            autoscaled: &result.reserved_cpus,
            fixed: &to_constant_series(MAX_CPUS),
        },
        Panel {
            title: "GiB that the pod reserves",
            autoscaled: &result.reserved_gib,
            fixed: &to_constant_series(fixed_memory_gib),
        },
    ];
    std::fs::write(PLOT_PATH, plot::render_svg(&panels, duration_seconds)).unwrap();
    let sum_results = |get_value: fn(&LoadResult) -> f64| results.iter().map(get_value).sum::<f64>();
    let total_seconds = sum_results(|result| result.duration_seconds);
    vec![
        Row::new("Failed pgbench transactions", sum_results(|result| result.failed_count), "").with_target("0"),
        Row::new(
            "pgbench transactions, vs. a VM fixed at its maximum",
            sum_results(|result| result.transaction_count),
            "",
        )
        .with_baseline(fixed_results.iter().map(|result| result.transaction_count).sum())
        .with_target("at least 0.9x"),
        Row::new("Reserved CPU-seconds", sum_results(|result| integrate_series(&result.reserved_cpus)), "")
            .with_baseline(MAX_CPUS * total_seconds)
            .with_target("0.5x"),
        Row::new("Reserved GiB-seconds", sum_results(|result| integrate_series(&result.reserved_gib)), "")
            .with_baseline(fixed_memory_gib * total_seconds)
            .with_target("0.5x"),
    ]
}

fn integrate_series(series: &Series) -> f64 {
    series.array_windows().map(|[(start, value), (end, _)]| (end - start) * value).sum()
}

/// Runs the load with its idle phases, and records the pod's requests meanwhile.
async fn run_sampled_load(database: &Database, fixed_cpu_request: f64) -> LoadResult {
    let (start_time, mut reserved_cpus, mut reserved_gib) = (Instant::now(), Series::new(), Series::new());
    let sample_loop = async {
        loop {
            let ((cpu_request, memory_gib), seconds) =
                (read_requests(&database.vm).await, start_time.elapsed().as_secs_f64());
            // The ratio cancels the cluster's `cpuAllocationRatio`.
            reserved_cpus.push((seconds, MAX_CPUS * cpu_request / fixed_cpu_request));
            reserved_gib.push((seconds, memory_gib));
            sleep(SAMPLE_INTERVAL).await;
        }
    };
    let result = tokio::select! { result = run_load(database, true) => result, never = sample_loop => never };
    LoadResult { reserved_cpus, reserved_gib, duration_seconds: start_time.elapsed().as_secs_f64(), ..result }
}

/// Returns the runner container's requests, in CPUs and GiB.
async fn read_requests(vm: &Vm) -> (f64, f64) {
    let requests = json!(vm.get_pod().await.spec)["containers"][0]["resources"]["requests"].take();
    let parse_request =
        |name: &str| serde_json::from_value::<Quantity>(requests[name].clone()).unwrap().as_nanos() as f64 / 1e9;
    (parse_request("cpu"), parse_request("memory") / f64::from(1 << 30))
}

async fn run_load(database: &Database, includes_idle_phases: bool) -> LoadResult {
    let (mut result, mut phase_start_seconds) = (LoadResult::default(), 0.0);
    for (client_count, seconds) in PHASES {
        if client_count == 0 {
            sleep(Duration::from_secs(if includes_idle_phases { seconds } else { 0 })).await;
            result.transaction_rates.extend([(phase_start_seconds, 0.0), (phase_start_seconds + seconds as f64, 0.0)]);
        } else {
            let script = format!("pgbench -n -P 1 -c {client_count} -T {seconds} 2>&1");
            let report = database.run_in_client(&script).await.unwrap_stdout();
            for line in report.lines() {
                match Vec::from_iter(line.split(' '))[..] {
                    ["progress:", elapsed_text, _, rate_text, ..] => result
                        .transaction_rates
                        .push((phase_start_seconds + elapsed_text.parse::<f64>().unwrap(), rate_text.parse().unwrap())),
                    [.., "processed:", count_text] => result.transaction_count += count_text.parse::<f64>().unwrap(),
                    [_, _, "failed", _, count_text, _] => result.failed_count += count_text.parse::<f64>().unwrap(),
                    _ => {}
                }
            }
        }
        phase_start_seconds += seconds as f64;
    }
    result
}
