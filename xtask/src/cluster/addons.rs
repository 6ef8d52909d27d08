//! The API objects of cluster DNS, the default StorageClass and the Multus mock.

use anyhow::Result;
use serde_json::json;

use super::handle::{Cluster, START_TIMEOUT};
use super::{dns, multus, storage};
use crate::cache::write_file;
use crate::process::{RunCommand, retry_until_ok};

pub fn apply_objects(cluster: &Cluster) -> Result<()> {
    let objects =
        [multus::build_objects(), dns::build_objects(cluster.read_ip_family()?), vec![storage::build_class()]].concat();
    let manifest_path = cluster.directory.join("addons.json");
    write_file(&manifest_path, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    // The API server rejects the NetworkAttachmentDefinitions until their CRD is established.
    retry_until_ok("the add-ons' objects to be created", START_TIMEOUT, || {
        let mut kubectl = cluster.build_kubectl_command();
        kubectl.args(["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename"]);
        kubectl.arg(&manifest_path).capture_stdout().map(drop)
    })
}
