//! The HTTP proxy settings of importers and runners.

use k8s_openapi::api::core::v1::EnvVar;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

const PROXY_URL_PATTERN: &str = r"^http://[^\s/]+/?$";

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The proxy for `http` URLs, such as `http://proxy.example.com:3128`.
    #[schemars(pattern(PROXY_URL_PATTERN))]
    pub http_proxy: Option<String>,
    /// The proxy for `https` URLs and for all registries.
    #[schemars(pattern(PROXY_URL_PATTERN))]
    pub https_proxy: Option<String>,
    /// The comma-separated domains, addresses and CIDR ranges that are reached without a proxy.
    pub no_proxy: Option<String>,
}

impl Proxy {
    /// Returns the conventional environment variables, escaped so that kubelet does not expand `$(NAME)`.
    pub fn to_env(&self) -> impl Iterator<Item = EnvVar> {
        let settings =
            [("HTTP_PROXY", &self.http_proxy), ("HTTPS_PROXY", &self.https_proxy), ("NO_PROXY", &self.no_proxy)];
        settings.into_iter().filter_map(|(name, value)| {
            Some(EnvVar { name: name.into(), value: Some(value.as_ref()?.replace('$', "$$")), value_from: None })
        })
    }
}
