//! Runs every test: first those that need no cluster, then the others on a dedicated cluster.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::cache::{self, Cache};
use crate::chart::NAMESPACE;
use crate::cluster::{Cluster, IpFamily};
use crate::guest_images::GuestImageSet;
use crate::process::RunCommand;
use crate::progress::log_step;
use crate::{environment, interrupt, preflight, up, workspace};

/// The test binaries that need a cluster, in run order, each with its thread count.
const CLUSTER_TEST_PROGRAMS: [(&str, usize); 2] = [("e2e", 3), ("disruptive", 1)];
/// The timeout of each of `CLUSTER_TEST_PROGRAMS`, which detects a hung test. `--slow` and `--vm-nodes` disable it.
const TEST_PROGRAM_TIMEOUT: Duration = Duration::from_mins(35);
const LOG_LINE_COUNT: usize = 20;

/// The module of the tests that pass only on VM nodes.
const KVM_TEST_FILTER: &str = "kvm::";
/// The tests of other modules that `--vm-nodes` runs, because their result depends on KVM, vhost-net or cgroup v2.
const SHARED_VM_NODE_TEST_FILTERS: &[&str] = &["a_quarter_of_a_cpu", "kvm_is_advertised"];
/// The module of the tests that `--ip-family ipv6` runs.
const IP_FAMILY_TEST_FILTER: &str = "ip_families::";
const UPGRADE_TEST_FILTER: &str = "upgrade::";

#[derive(clap::Args)]
pub struct Selection {
    /// Also run the slow tests
    #[arg(long = "slow")]
    include_slow_tests: bool,
    /// Run on VM nodes. Without a filter, run the tests that depend on KVM, vhost-net or cgroup v2
    #[arg(long = "vm-nodes")]
    use_vm_nodes: bool,
    /// The address families of the cluster. With ipv6 and without a filter, run the tests in `ip_families::`
    #[arg(long, value_enum, default_value_t)]
    ip_family: IpFamily,
    /// Run only the tests whose names contain this substring
    filter: Option<String>,
}

impl Selection {
    /// Returns whether the cluster's options select the tests, in which case no unit test runs.
    fn has_implicit_filter(&self) -> bool {
        self.filter.is_none() && (self.use_vm_nodes || self.ip_family == IpFamily::Ipv6)
    }

    fn build_test_arguments(&self) -> Vec<&str> {
        let mut arguments = match &self.filter {
            Some(filter) => vec![filter.as_str()],
            None if self.ip_family == IpFamily::Ipv6 => vec![IP_FAMILY_TEST_FILTER],
            None if self.use_vm_nodes => [&[KVM_TEST_FILTER], SHARED_VM_NODE_TEST_FILTERS].concat(),
            None => Vec::new(),
        };
        if self.include_slow_tests || self.use_vm_nodes {
            arguments.push("--include-ignored");
        }
        if !self.use_vm_nodes {
            arguments.extend(["--skip", KVM_TEST_FILTER]);
        }
        arguments
    }

    /// `test_listing` has the names of the selected tests.
    fn select_guest_images(&self, test_listing: &str) -> Vec<GuestImageSet> {
        let image_sets = [
            (GuestImageSet::Tests, true),
            (GuestImageSet::SlowTests, self.include_slow_tests),
            (GuestImageSet::UpgradeTest, self.include_slow_tests && test_listing.contains(UPGRADE_TEST_FILTER)),
        ];
        image_sets.into_iter().filter_map(|(image_set, is_needed)| is_needed.then_some(image_set)).collect()
    }
}

struct TestProgram {
    name: String,
    path: PathBuf,
    package_directory: PathBuf,
}

pub fn run_suite(cache: Cache, selection: &Selection) -> Result<()> {
    preflight::check_host(&cache)?;
    log_step("Building the tests");
    let mut programs = Vec::new();
    let mut test_names = String::new();
    for program in build_test_programs()? {
        let test_listing = Command::new(&program.path)
            .args(["--list", "--format=terse"])
            .args(selection.build_test_arguments())
            .capture_text()?;
        programs.extend((!test_listing.is_empty()).then_some(program));
        test_names += &test_listing;
    }
    ensure!(!programs.is_empty(), "no test matches the arguments {:?}", selection.build_test_arguments());

    let (cluster_programs, offline_programs): (Vec<_>, Vec<_>) =
        programs.iter().partition(|program| CLUSTER_TEST_PROGRAMS.iter().any(|(name, _)| *name == program.name));
    for program in offline_programs.into_iter().filter(|_| !selection.has_implicit_filter()) {
        log_step(format!("Testing {}", program.name));
        Command::new(&program.path)
            .current_dir(&program.package_directory)
            .arg("--quiet")
            .args(selection.build_test_arguments())
            .run_checked()?;
    }
    if selection.filter.is_none() && !selection.has_implicit_filter() {
        workspace::create_test_command().args(["--doc", "--quiet"]).run_checked()?;
    }
    if !cluster_programs.is_empty() {
        let guest_images = selection.select_guest_images(&test_names);
        let options =
            up::Options { use_vm_nodes: selection.use_vm_nodes, ip_family: Some(selection.ip_family), guest_images };
        run_with_cluster(&Cluster::new(cache, "test"), &options, |cluster| {
            run_cluster_tests(cluster, &cluster_programs, selection)
        })?;
    }
    log_step("All tests passed");
    Ok(())
}

fn build_test_programs() -> Result<Vec<TestProgram>> {
    let mut cargo = workspace::create_test_command();
    let output =
        cargo.args(["--no-run", "--message-format=json-render-diagnostics"]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`cargo test --no-run` failed ({})", output.status);
    let parse_test_program = |message: Value| {
        message["profile"]["test"].as_bool()?.then_some(TestProgram {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            package_directory: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        })
    };
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(messages.into_iter().filter_map(parse_test_program).collect())
}

fn run_with_cluster(
    cluster: &Cluster,
    options: &up::Options,
    run_tests: impl FnOnce(&Cluster) -> Result<()>,
) -> Result<()> {
    let _lock = cache::lock_file(&workspace::get_root().join("target/suite.lock"))?;
    interrupt::install_handlers()?;
    // A killed run may not have removed its cluster.
    up::remove_cluster(cluster)?;
    let test_result = up::build_and_install(cluster, options).and_then(|()| run_tests(cluster));
    if test_result.is_err() && interrupt::ensure_not_interrupted().is_ok() {
        print_logs(cluster);
    }
    let removal_result = up::remove_cluster(cluster);
    removal_result.and(interrupt::ensure_not_interrupted()).and(test_result)
}

fn run_cluster_tests(cluster: &Cluster, programs: &[&TestProgram], selection: &Selection) -> Result<()> {
    for (program_name, thread_count) in CLUSTER_TEST_PROGRAMS {
        // A VM node has one vCPU, on which two tests' guests can exceed the runner's boot timeout.
        let thread_count = if selection.use_vm_nodes { 1 } else { thread_count };
        for program in programs.iter().filter(|program| program.name == program_name) {
            log_step(format!("Testing {program_name}"));
            let mut command = environment::build_test_command(cluster, &program.path)?;
            command.current_dir(&program.package_directory).arg(format!("--test-threads={thread_count}"));
            let timeout = if selection.include_slow_tests || selection.use_vm_nodes {
                Duration::MAX
            } else {
                TEST_PROGRAM_TIMEOUT
            };
            run_test_program(command.args(selection.build_test_arguments()), timeout)
                .with_context(|| format!("the {program_name} tests failed"))?;
        }
    }
    Ok(())
}

fn run_test_program(command: &mut Command, timeout: Duration) -> Result<()> {
    let mut child = command.spawn()?;
    let start_time = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the test binary failed ({status})");
            return Ok(());
        }
        interrupt::ensure_not_interrupted().inspect_err(|_| drop(child.kill()))?;
        if start_time.elapsed() > timeout {
            drop(child.kill());
            bail!("the test binary timed out after {timeout:?}; a test that has printed no result is still running");
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Ignores errors, because the cluster may have failed to start.
fn print_logs(cluster: &Cluster) {
    Command::new("tail")
        .arg(format!("--lines={}", LOG_LINE_COUNT / 4))
        .args(cluster.list_log_files())
        .stdin(Stdio::null())
        .run_checked()
        .ok();
    let run_kubectl = |arguments: &[&str]| {
        cluster.build_kubectl_command().arg("--request-timeout=10s").args(arguments).run_checked().ok()
    };
    run_kubectl(&["get", "pods", "--all-namespaces", "--output=wide"]);
    let bellows_pod_arguments =
        ["--namespace", NAMESPACE, "--selector=app.kubernetes.io/component", "--all-containers", "--prefix"];
    run_kubectl(
        &[&["logs", "--ignore-errors", &format!("--tail={LOG_LINE_COUNT}")], &bellows_pod_arguments[..]].concat(),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_selects_the_ip_family_tests_unless_there_is_a_filter() {
        for (ip_family, filter, expected_filters, is_implicit) in [
            (IpFamily::Ipv6, None, &["ip_families::"][..], true),
            (IpFamily::Ipv6, Some("boot"), &["boot"], false),
            (IpFamily::DualStack, None, &[], false),
            (IpFamily::Ipv4, None, &[], false),
        ] {
            let filter = filter.map(String::from);
            let selection = Selection { include_slow_tests: false, use_vm_nodes: false, ip_family, filter };
            assert_eq!(selection.build_test_arguments(), [expected_filters, &["--skip", "kvm::"]].concat());
            assert_eq!(selection.has_implicit_filter(), is_implicit);
        }
    }
}
