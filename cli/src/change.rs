//! Shared logic of the commands that modify a VM: dry runs, waiting and printing the result.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bellows_shared::names::format_force_value;
use bellows_shared::operation::{OperationPhase, VirtualMachineOperation};
use bellows_shared::vm::{VirtualMachine, VirtualMachineStatus};
use futures::{StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::runtime::wait::delete::delete_and_finalize;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::output::{self, Format};
use crate::progress::format_progress;
use crate::selection::Selection;
use crate::wait::{self, Deadline, WaitState};

const FIELD_MANAGER: &str = "kubectl-vm";
const MAX_CONCURRENCY: usize = 32;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

#[derive(clap::Args)]
pub struct Options {
    /// Changes nothing: `client` sends no request, and `server` has the API server validate it
    #[arg(long, default_value = "none", default_missing_value = "client", num_args = 0..=1, require_equals = true)]
    dry_run: DryRun,
    /// Waits until the change is complete
    #[arg(long, default_value = "true", default_missing_value = "true", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set)]
    wait: bool,
    /// The timeout for each VM; 0 disables it
    #[arg(long, default_value = "10m", value_parser = wait::parse_duration)]
    timeout: Duration,
    /// Prints the object instead of a message
    #[arg(short, long)]
    output: Option<Format>,
}

#[derive(clap::Args)]
pub struct Targets {
    #[command(flatten)]
    selection: Selection,
    /// Selects every VM in the namespace
    #[arg(long = "all", conflicts_with = "names")]
    selects_all_vms: bool,
    #[command(flatten)]
    options: Options,
}

/// The state of one command on one VM.
pub struct Change<'a> {
    pub cluster: Cluster,
    /// The VM as it was last read from or written to the API server.
    pub vm: VirtualMachine,
    pub deadline: Deadline,
    options: &'a Options,
    /// The last operation or migration that the command created, which `--output` prints instead of the VM.
    created_object: Option<Value>,
}

impl Targets {
    /// Runs `action` on the selected VMs concurrently. A failure on one VM does not stop the others.
    pub async fn apply_to_selected_vms(
        &self,
        cluster: &Cluster,
        action: impl AsyncFn(&mut Change) -> Result<String>,
    ) -> Result<i32> {
        ensure!(self.selects_all_vms || self.selection.has_filter(), "specify a VM name, --selector or --all");
        let vms = self.selection.fetch_vms(cluster).await?;
        ensure!(!vms.is_empty(), "no VM matches the selection");
        self.options.apply_to_each_vm(cluster, vms, action).await
    }
}

impl Options {
    pub fn is_client_dry_run(&self) -> bool {
        self.dry_run == DryRun::Client
    }

    /// Runs `action` on `vms`, and returns the exit code. `action` returns the text to print, such as `started`.
    pub async fn apply_to_each_vm(
        &self,
        cluster: &Cluster,
        vms: Vec<VirtualMachine>,
        action: impl AsyncFn(&mut Change) -> Result<String>,
    ) -> Result<i32> {
        let is_single_vm = vms.len() == 1;
        let apply_to_vm = async |vm: VirtualMachine| {
            let vm_name = vm.name_any();
            let deadline = Deadline::from_timeout(self.timeout);
            let mut change =
                Change { cluster: cluster.with_namespace_of(&vm), vm, deadline, options: self, created_object: None };
            let message = action(&mut change).await.context(vm_name)?;
            anyhow::Ok((message, json!(change.vm), change.created_object))
        };
        let mut results = stream::iter(vms).map(apply_to_vm).buffer_unordered(MAX_CONCURRENCY);
        let (mut objects, mut exit_code) = (Vec::new(), 0);
        while let Some(result) = results.next().await {
            match result {
                Ok((_, vm, created_object)) if self.get_object_format().is_some() => {
                    objects.push(created_object.unwrap_or(vm))
                }
                Ok((message, vm, _)) => output::print_stdout(format!(
                    "{} {message}{}\n",
                    output::format_reference(&vm),
                    self.get_message_suffix()
                )),
                Err(error) => {
                    output::print_error(&error);
                    exit_code = 1;
                }
            }
        }
        if let Some(format) = self.get_object_format().filter(|_| !objects.is_empty()) {
            output::print_object(format, if is_single_vm { objects.remove(0) } else { output::build_list(objects) })?;
        }
        Ok(exit_code)
    }

    fn get_object_format(&self) -> Option<Format> {
        self.output.filter(Format::is_object_format)
    }

    pub fn get_message_suffix(&self) -> &'static str {
        match self.dry_run {
            DryRun::None if self.wait => "",
            DryRun::None => " (not waited for)",
            DryRun::Client => " (dry run)",
            DryRun::Server => " (server dry run)",
        }
    }

    pub fn print_result(&self, object: Value, message: &str) -> Result<()> {
        match self.get_object_format() {
            Some(format) => output::print_object(format, object)?,
            None => output::print_stdout(format!(
                "{} {message}{}\n",
                output::format_reference(&object),
                self.get_message_suffix()
            )),
        }
        Ok(())
    }

    /// Creates `object` without adding default fields, and returns the API server's response.
    pub async fn create_object<K>(&self, cluster: &Cluster, object: Value) -> Result<Value>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        if self.is_client_dry_run() {
            return Ok(object);
        }
        let params = PostParams { dry_run: self.dry_run == DryRun::Server, field_manager: Some(FIELD_MANAGER.into()) };
        let request = Request::new(K::url_path(&(), Some(&cluster.namespace)));
        Ok(cluster.client.request(request.create(&params, serde_json::to_vec(&object)?)?).await?)
    }

    pub fn should_wait(&self) -> bool {
        self.wait && self.dry_run == DryRun::None
    }
}

impl Change<'_> {
    pub fn get_status(&self) -> VirtualMachineStatus {
        self.vm.status.clone().unwrap_or_default()
    }

    pub fn print_note(&self, text: impl AsRef<str>) {
        output::print_note(format!("{}: {}", self.vm.name_any(), text.as_ref()));
    }

    /// Applies `spec` to the VM's spec as a merge patch.
    pub async fn patch_spec(&mut self, spec: Value) -> Result<()> {
        // The UID is a precondition, so a new VM with the same name is not modified.
        self.apply_patch(Patch::Merge(json!({ "metadata": { "uid": self.vm.uid() }, "spec": spec }))).await
    }

    /// Sets an annotation that forces the removal of `removal_target`, for the VM's current generation.
    pub async fn set_force_annotation(&mut self, annotation: &str, removal_target: &str) -> Result<()> {
        let annotations = json!({ annotation: format_force_value(self.vm.metadata.generation, removal_target) });
        self.apply_patch(Patch::Merge(json!({ "metadata": { "uid": self.vm.uid(), "annotations": annotations } })))
            .await
    }

    /// Applies one JSON Patch operation, unless the VM has been replaced or its spec changed since it was read.
    pub async fn apply_json_patch(&mut self, operation: Value) -> Result<()> {
        let uid_precondition = json!({ "op": "test", "path": "/metadata/uid", "value": self.vm.uid() });
        let generation_precondition =
            json!({ "op": "test", "path": "/metadata/generation", "value": self.vm.metadata.generation });
        self.apply_patch(Patch::Json(serde_json::from_value(json!([
            uid_precondition,
            generation_precondition,
            operation
        ]))?))
        .await
    }

    async fn apply_patch(&mut self, patch: Patch<Value>) -> Result<()> {
        if self.options.is_client_dry_run() {
            let mut vm = json!(self.vm);
            match &patch {
                Patch::Json(operations) => json_patch::patch(&mut vm, operations)?,
                Patch::Merge(fields) => json_patch::merge(&mut vm, fields),
                _ => unreachable!("only JSON and merge patches are used"),
            }
            self.vm = serde_json::from_value(vm)?;
        } else {
            let dry_run = self.options.dry_run == DryRun::Server;
            let params = PatchParams { dry_run, field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
            self.vm = self.cluster.get_api().patch(&self.vm.name_any(), &params, &patch).await?;
        }
        Ok(())
    }

    /// Deletes the VM, and waits until the API server has removed it.
    pub async fn delete_vm(&self) -> Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: self.vm.uid(), resource_version: None });
        let vm_name = self.vm.name_any();
        let deletion = delete_and_finalize(self.cluster.get_api::<VirtualMachine>(), &vm_name, &params);
        tokio::select! {
            result = deletion => Ok(result?),
            () = self.deadline.wait_for_expiry() => bail!("timed out after {:?} (--timeout) waiting for the deletion of the VM", self.options.timeout),
        }
    }

    /// Waits until `check_state` returns [`WaitState::Done`], except in a dry run or with `--wait=false`.
    pub async fn wait_until(
        &mut self,
        check_state: impl FnMut(&VirtualMachine, &VirtualMachineStatus) -> Result<WaitState>,
    ) -> Result<()> {
        if self.options.should_wait() {
            self.vm = self.deadline.wait_for_vm_status(&self.cluster, &self.vm, check_state).await?;
        }
        Ok(())
    }

    /// Creates an object of kind `K` for the VM, and returns it once `check_state` returns `Done`. Returns `None` in a
    /// dry run or with `--wait=false`.
    pub async fn create_object_and_wait<K>(
        &mut self,
        name_prefix: &str,
        mut spec: Value,
        check_state: impl Fn(&K) -> Result<WaitState>,
    ) -> Result<Option<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Send + 'static,
        K: DeserializeOwned + serde::Serialize,
    {
        spec["vmName"] = self.vm.name_any().into();
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let generate_name = format!("{name_prefix}-{}-", self.vm.name_any());
        let metadata = json!({ "generateName": generate_name, "namespace": self.cluster.namespace });
        let object =
            json!({ "apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "spec": spec });
        let created_object = self.created_object.insert(self.options.create_object::<K>(&self.cluster, object).await?);
        if !self.options.should_wait() {
            return Ok(None);
        }
        let finished_object = self
            .deadline
            .wait_for_object(self.cluster.get_api(), &K::deserialize(&*created_object)?, check_state)
            .await?;
        *created_object = json!(finished_object);
        Ok(Some(finished_object))
    }

    /// Creates a VirtualMachineOperation with `spec`, and waits for its result.
    pub async fn run_operation(&mut self, name_prefix: &str, spec: Value) -> Result<Option<VirtualMachineOperation>> {
        // The controller validates an operation against the last spec that it has observed.
        if self.options.dry_run == DryRun::None && self.get_status().desired_generation < self.vm.metadata.generation {
            self.deadline.wait_for_vm_status(&self.cluster, &self.vm, |_, _| Ok(WaitState::Done)).await?;
        }
        // An operation's status does not explain delays, so print the VM's progress as well.
        let cluster = self.cluster.clone();
        let vm = self.vm.clone();
        let deadline = Deadline::from_timeout(Duration::ZERO);
        let progress_printer = async {
            let report_progress = |_: &_, status: &_| Ok(WaitState::Waiting(format_progress(status)));
            deadline.wait_for_vm_status(&cluster, &vm, report_progress).await.ok();
            std::future::pending().await
        };
        let should_wait = self.options.should_wait();
        let operation_completion = self.create_object_and_wait(name_prefix, spec, check_operation);
        tokio::select! {
            result = operation_completion => result,
            result = progress_printer, if should_wait => result,
        }
    }
}

fn check_operation(operation: &VirtualMachineOperation) -> Result<WaitState> {
    let status = operation.status.clone().unwrap_or_default();
    match status.phase {
        OperationPhase::Succeeded => Ok(WaitState::Done),
        OperationPhase::Failed => bail!("{}", status.message.or(status.reason).unwrap_or_default()),
        phase => Ok(WaitState::Waiting(status.message.unwrap_or_else(|| output::format_variant(phase)))),
    }
}
