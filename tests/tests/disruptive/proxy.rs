//! The setting `proxy`.

use bellows_tests::Sandbox;
use bellows_tests::cluster::override_settings;
use bellows_tests::data_volume::{create_data_volume, wait_for_success};
use bellows_tests::http_proxy::HttpProxy;
use bellows_tests::registry::start_registry;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::web::WebServer;
use futures::future::join_all;
use serde_json::json;

#[tokio::test]
#[ignore = "slow"]
async fn imports_use_the_proxy_except_for_no_proxy_hosts() {
    let (sandbox, server) = tokio::join!(Sandbox::new("proxy"), WebServer::start());
    server.run_script("head -c 1M /dev/urandom >disk.raw").await;
    let (registry_host, proxy) =
        (start_registry(&sandbox, None).await, HttpProxy::start_for_pods(server.get_address()));
    let import_disk = async |name: &str, source| {
        let _volume = create_data_volume(&sandbox, name, VolumeSpec::new_filesystem(2048), source).await;
        wait_for_success(&sandbox, name).await;
    };
    let proxy_settings = json!({ "httpProxy": proxy.url, "httpsProxy": proxy.url });
    let _settings = override_settings(json!({ "proxy": proxy_settings })).await;
    let proxied_url = server.get_http_url("complete/disk.raw");
    let registry_source =
        json!({ "url": format!("docker://{registry_host}/demo-disk:dev"), "secretRef": "valid-credentials" });
    let sources =
        [("http", json!({ "http": { "url": proxied_url } })), ("registry", json!({ "registry": registry_source }))];
    join_all(sources.map(|(name, source)| import_disk(name, source))).await;
    assert!(proxy.has_received(&format!("GET {proxied_url}")));
    assert!(proxy.has_received(&format!("CONNECT {registry_host}")));

    let _no_proxy_settings = override_settings(json!({ "proxy": { "noProxy": server.get_address() } })).await;
    let direct_url = server.get_http_url("chunked/disk.raw");
    import_disk("direct", json!({ "http": { "url": direct_url } })).await;
    assert!(!proxy.has_received(&format!("GET {direct_url}")));
}
