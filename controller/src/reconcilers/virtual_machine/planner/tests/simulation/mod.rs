//! Random schedules of users, kubelets, runners and faults against the planner.
//!
//! A failing schedule is shrunk and printed. `PROPTEST_CASES` sets the number of schedules, and `PROPTEST_RNG_SEED`
//! selects different schedules.

mod cache;
mod checker_tests;
mod cluster;
mod coverage;
mod events;
mod invariants;
mod regressions;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use self::cluster::Cluster;
use self::coverage::{Coverage, CoveragePoint, MIN_SCHEDULE_COUNTS};
use self::invariants::Violation;
use self::schedule::{Event, Schedule, generate_schedule};
use super::fake_cluster::{FakeCluster, NODE_NAMES};

const SCHEDULE_COUNT: u32 = 10_000;
/// Fixed, so that a seed selects the same schedules on every machine.
const THREAD_COUNT: u32 = 4;
/// Longer than the longest backoff or timeout that a VM on ready nodes waits for.
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(900);

/// Returns the cluster as it is after the last event.
fn run_events(schedule: &Schedule) -> Result<Cluster, Violation> {
    let mut cluster = Cluster::new(schedule);
    if schedule.starts_converged {
        cluster.run_until_stable(Duration::ZERO)?;
        cluster.record_history();
    }
    for (vm_index, event) in &schedule.events {
        cluster.apply_event(*vm_index, event)?;
    }
    Ok(cluster)
}

/// Runs the events, clears all faults, and finally deletes the VMs.
fn run_schedule(schedule: &Schedule) -> Result<Coverage, Violation> {
    let mut cluster = run_events(schedule)?;
    cluster.vms.iter_mut().for_each(|simulated_vm| simulated_vm.armed_fault = None);
    for event in NODE_NAMES.map(Event::RecoverNode).into_iter().chain([Event::ResumeWatches]) {
        cluster.apply_event(0, &event)?;
    }
    cluster.run_until_stable(CONVERGENCE_TIMEOUT)?;
    invariants::check_convergence(&cluster.vms)?;

    (0..cluster.vms.len()).for_each(|vm_index| cluster.edit_fake_cluster(vm_index, FakeCluster::delete_vm));
    cluster.run_until_stable(CONVERGENCE_TIMEOUT)?;
    invariants::check_convergence(&cluster.vms)?;
    cluster.vms.iter().try_for_each(|simulated_vm| invariants::check_operation_order(&simulated_vm.fake_cluster))?;
    Ok(cluster.coverage)
}

fn build_proptest_config() -> Config {
    let environment_config = Config::default();
    Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { environment_config.cases } else { SCHEDULE_COUNT },
        rng_seed: if environment_config.rng_seed == RngSeed::Random {
            RngSeed::Fixed(0)
        } else {
            environment_config.rng_seed
        },
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..environment_config
    }
}

#[test]
fn random_schedules_preserve_the_invariants_and_reach_every_coverage_point() {
    let config = build_proptest_config();
    let RngSeed::Fixed(seed) = config.rng_seed else { unreachable!("the configuration has a fixed seed") };
    let schedule_counts = Mutex::new(BTreeMap::<CoveragePoint, u32>::new());
    let run_schedules = |thread_index: u32| {
        let rng_seed = RngSeed::Fixed(seed.wrapping_mul(THREAD_COUNT.into()).wrapping_add(thread_index.into()));
        let thread_config = Config { cases: config.cases.div_ceil(THREAD_COUNT), rng_seed, ..config.clone() };
        let result = TestRunner::new(thread_config).run(&generate_schedule(), |schedule| {
            let coverage =
                run_schedule(&schedule).map_err(|violation| TestCaseError::fail(format!("{violation:?}")))?;
            for coverage_point in coverage.reached_points {
                *schedule_counts.lock().unwrap().entry(coverage_point).or_default() += 1;
            }
            Ok(())
        });
        // `Display` would spread the schedule over hundreds of lines.
        assert!(result.is_ok(), "{result:?}");
    };
    std::thread::scope(|scope| {
        (0..THREAD_COUNT).for_each(|thread_index| _ = scope.spawn(move || run_schedules(thread_index)))
    });

    let schedule_counts = schedule_counts.into_inner().unwrap();
    println!("schedules that reached each coverage point: {schedule_counts:?}");
    for (coverage_point, min_count) in MIN_SCHEDULE_COUNTS {
        let expected_count = min_count * config.cases.min(SCHEDULE_COUNT) / SCHEDULE_COUNT;
        let schedule_count = schedule_counts.get(&coverage_point).copied().unwrap_or_default();
        assert!(
            schedule_count >= expected_count,
            "{schedule_count} schedules reached {coverage_point:?}, expected at least {expected_count}: \
             {schedule_counts:?}"
        );
    }
}
