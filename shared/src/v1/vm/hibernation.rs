//! The settings of hibernation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::v1::field_defaults::default_true;

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hibernation {
    /// How long the guest must have no traffic, no session and no busy CPU before it hibernates, from 10 to 2592000.
    /// If absent, only an operation hibernates it.
    pub idle_timeout_seconds: Option<i32>,
    /// Whether TCP or UDP traffic to a port in `guest.ports` wakes the guest.
    #[serde(default = "default_true")]
    pub wake_on_connection: bool,
}

impl Default for Hibernation {
    fn default() -> Self {
        serde_json::from_str("{}").expect("every field has a default")
    }
}
