//! A plain image's `Entrypoint` and `Cmd`. The runner reads them from the registry, and `kubectl vm run` does so if the
//! runner cannot.

use serde::Deserialize;

use crate::controller_runner::control::RootImage;

const LOOKUP_ERROR_PREFIX: &str = "cannot read the entrypoint of ";

#[derive(Deserialize)]
struct ImageConfig {
    config: Option<ExecutionConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExecutionConfig {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
}

impl RootImage {
    /// Parses an OCI image configuration.
    pub fn from_config_json(image_id: &str, config_json: &[u8]) -> serde_json::Result<Self> {
        let ExecutionConfig { entrypoint, cmd } =
            serde_json::from_slice::<ImageConfig>(config_json)?.config.unwrap_or_default();
        Ok(Self { id: image_id.into(), entrypoint: entrypoint.unwrap_or_default(), cmd: cmd.unwrap_or_default() })
    }

    /// As in a pod, `args` replace the image's `Cmd`, which follows its `Entrypoint`. Returns `None` if all are empty.
    pub fn into_command(self, args: Vec<String>) -> Option<Vec<String>> {
        let command = [self.entrypoint, if args.is_empty() { self.cmd } else { args }].concat();
        (!command.is_empty()).then_some(command)
    }
}

/// Splits kubelet's `image_id` into a repository and the digest of a manifest or an index, or returns only the digest
/// of a configuration.
pub fn split_image_id(image_id: &str) -> (Option<&str>, &str) {
    // cri-dockerd adds a scheme.
    let image_id = image_id.split_once("://").map_or(image_id, |(_, unprefixed_id)| unprefixed_id);
    image_id.split_once('@').map_or((None, image_id), |(repository, digest)| (Some(repository), digest))
}

pub fn format_lookup_error(image_id: &str) -> String {
    format!("{LOOKUP_ERROR_PREFIX}{image_id}; set spec.guest.command")
}

/// Returns the image ID from an exit `message` that contains the text of [`format_lookup_error`].
pub fn parse_lookup_error(message: &str) -> Option<&str> {
    Some(message.split_once(LOOKUP_ERROR_PREFIX)?.1.split_once(';')?.0)
}
