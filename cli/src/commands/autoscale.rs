//! `autoscale`: enables, configures or disables autoscaling.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::change::{Change, Targets};
use crate::cluster::Cluster;
use crate::wait::{self, WaitState};

#[derive(clap::Args)]
pub struct Autoscale {
    #[command(flatten)]
    targets: Targets,
    /// The CPU utilization to size the guest for, in percent [default: 80]
    #[arg(long = "cpu-target", value_name = "PERCENT")]
    cpu_target_percent: Option<u8>,
    /// The memory utilization to size the guest for, in percent [default: 75]
    #[arg(long = "memory-target", value_name = "PERCENT")]
    memory_target_percent: Option<u8>,
    /// How long demand must stay low before a scale-down [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = wait::parse_duration)]
    scale_down_delay: Option<Duration>,
    /// Disables autoscaling, which returns the guest to the size in its spec
    #[arg(long = "disable", conflicts_with_all = ["cpu_target_percent", "memory_target_percent", "scale_down_delay"])]
    disables_autoscaling: bool,
}

impl Autoscale {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let configure_vm = async |change: &mut Change| {
            change.patch_spec(json!({ "autoscaling": self.build_settings_patch() })).await?;
            change.wait_until(|_, _| Ok(WaitState::Done)).await?;
            if let Some(status) = change.get_status().autoscaling.filter(|status| !status.is_scaling_active()) {
                change.print_note(format!("{}: {}", status.reason, status.message));
            }
            Ok(if self.disables_autoscaling { "no longer autoscaled" } else { "autoscaled" }.into())
        };
        self.targets.apply_to_selected_vms(cluster, configure_vm).await
    }

    /// A setting without a flag keeps its value.
    fn build_settings_patch(&self) -> Option<Value> {
        let settings = [
            ("cpuTargetPercent", self.cpu_target_percent.map(u64::from)),
            ("memoryTargetPercent", self.memory_target_percent.map(u64::from)),
            ("scaleDownDelaySeconds", self.scale_down_delay.map(|delay| delay.as_secs())),
        ];
        let fields = settings.into_iter().filter_map(|(field_name, value)| Some((field_name, value?)));
        (!self.disables_autoscaling).then(|| fields.collect())
    }
}
