//! `doctor`: checks an installation, and says how to fix each problem.

mod checks;
mod probe_vm;

use std::time::Duration;

use anyhow::{Context, Result};
use bellows_shared::config::{self, VirtualMachineConfig};
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::Api;

use self::probe_vm::ProbeVm;
use crate::cluster::Cluster;
use crate::{output, wait};

#[derive(clap::Args)]
pub struct Doctor {
    /// The probe VM's root image, which can be any plain container image [default: Bellows's runner image]
    #[arg(long)]
    image: Option<String>,
    /// The timeout for the probe VM to boot and finish; 0 disables it
    #[arg(long, default_value = "3m", value_parser = wait::parse_duration)]
    timeout: Duration,
}

/// Prints each check's result as it completes.
#[derive(Default)]
struct Report {
    has_failure: bool,
}

impl Report {
    fn print_result(&mut self, check_name: &str, result: Result<String>) {
        self.has_failure |= result.is_err();
        let (label, message) = match result {
            Ok(message) => ("ok", message),
            Err(error) => ("FAILED", output::format_error_chain(&error)),
        };
        output::print_stdout(format!("{label:<8}{check_name}: {}\n", output::sanitize_text(&message)));
    }
}

impl Doctor {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let client = || cluster.client.clone();
        let config = Api::<VirtualMachineConfig>::all(client()).get(config::SINGLETON_NAME).await;
        let config = config.context("cannot read vmconfig/default; check that Bellows's chart is installed")?;
        let mut report = Report::default();
        report.print_result("version", checks::check_version(&config));
        report.print_result("components", checks::check_components(&config));

        let nodes = Api::<Node>::all(client()).list(&Default::default()).await.context("cannot list the nodes");
        report.print_result("nodes", nodes.and_then(|nodes| checks::check_nodes(&nodes.items, &config)));
        let namespace = Api::<Namespace>::all(client()).get(&cluster.namespace).await;
        let namespace = namespace.with_context(|| format!("cannot read the namespace {}", cluster.namespace));
        report.print_result("namespace", namespace.and_then(|namespace| checks::check_namespace(&namespace)));

        let probe_vm = ProbeVm::prepare(cluster, self.image.as_deref()).await?;
        report.print_result("webhook", probe_vm.check_webhook().await);
        if report.has_failure {
            output::print_stdout("skipped probe VM: fix the problems above first\n");
        } else {
            report.print_result("probe VM", probe_vm.check_network(self.timeout).await);
        }
        Ok(report.has_failure.into())
    }
}
