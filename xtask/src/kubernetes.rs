//! The Kubernetes, Helm and CoreDNS binaries: from PATH, else from conda-forge, else from the upstream release.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::{self, Cache};
use crate::process::{RunCommand, find_on_path};
use crate::progress::log_step;

/// Its `Debug` output is a cache key, so renaming the type or a field invalidates the cached binaries.
#[derive(Debug)]
struct Suite {
    name: &'static str,
    /// The pinned upstream version. From other sources, any version that starts with `series` is accepted.
    version: &'static str,
    series: &'static str,
    programs: &'static [&'static str],
    conda_packages: &'static [&'static str],
}

const KUBERNETES: Suite = Suite {
    name: "Kubernetes",
    version: "1.34.3",
    series: "1.34.",
    programs: &["kubectl", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"],
    conda_packages: &["kubernetes-client", "kubernetes-server"],
};
const HELM: Suite =
    Suite { name: "Helm", version: "4.2.0", series: "4.", programs: &["helm"], conda_packages: &["kubernetes-helm"] };
/// `series` accepts any 1.x version, because conda-forge has only 1.8.
const COREDNS: Suite =
    Suite { name: "CoreDNS", version: "1.14.6", series: "1.", programs: &["coredns"], conda_packages: &["coredns"] };

/// Returns the cache entry that contains all the binaries.
pub fn fetch_programs(cache: &Cache) -> Result<PathBuf> {
    cache.get_or_create_entry("kubernetes", &format!("{KUBERNETES:?} {HELM:?} {COREDNS:?}"), |directory| {
        KUBERNETES.install_programs(directory, |program, _| {
            download_kubernetes_release(cache, "https://dl.k8s.io/release", program)
        })?;
        HELM.install_programs(directory, |_, temp_directory| {
            download_helm_release(cache, "https://get.helm.sh", temp_directory)
        })?;
        COREDNS.install_programs(directory, |_, temp_directory| {
            download_coredns_release(cache, "https://github.com/coredns/coredns/releases/download", temp_directory)
        })
    })
}

impl Suite {
    fn install_programs(
        &self,
        directory: &Path,
        download_release: impl Fn(&str, &Path) -> Result<PathBuf>,
    ) -> Result<()> {
        let temp_directory = tempfile::tempdir_in(directory)?;
        let source_paths = if let Some(installed_paths) = self.find_installed_programs() {
            installed_paths
        } else if find_on_path("micromamba").is_some() {
            log_step(format!("Fetching {} from conda-forge", self.name));
            self.install_conda_packages(temp_directory.path())?
        } else {
            log_step(format!("Fetching {} {} from its upstream release", self.name, self.version));
            self.programs
                .iter()
                .map(|program| download_release(program, temp_directory.path()))
                .collect::<Result<_>>()?
        };
        for (program, source_path) in self.programs.iter().zip(source_paths) {
            fs::copy(&source_path, directory.join(program))
                .with_context(|| format!("cannot copy {}", source_path.display()))?;
            fs::set_permissions(directory.join(program), Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn find_installed_programs(&self) -> Option<Vec<PathBuf>> {
        let find_matching_version = |program: &&str| {
            let version_arguments: &[&str] = match *program {
                "kubectl" => &["version", "--client"],
                "helm" => &["version", "--short"],
                _ => &["--version"],
            };
            let path = find_on_path(program)?;
            let output = Command::new(&path).args(version_arguments).capture_text().ok()?;
            let version_prefix = if *program == "coredns" { "CoreDNS-" } else { "v" };
            output.lines().next()?.contains(&format!("{version_prefix}{}", self.series)).then_some(path)
        };
        self.programs.iter().map(find_matching_version).collect()
    }

    fn install_conda_packages(&self, temp_directory: &Path) -> Result<Vec<PathBuf>> {
        let environment_prefix = temp_directory.join("env");
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
            .args([Path::new("--root-prefix"), temp_directory, Path::new("--prefix"), &environment_prefix])
            .args(self.conda_packages.iter().map(|package| format!("{package}={}*", self.series)))
            // micromamba records every environment that it creates in the home directory.
            .env("HOME", temp_directory)
            .capture_stdout()?;
        Ok(self.programs.iter().map(|program| environment_prefix.join("bin").join(program)).collect())
    }
}

fn download_kubernetes_release(cache: &Cache, base_url: &str, program: &str) -> Result<PathBuf> {
    download_verified_file(cache, &format!("{base_url}/v{}/bin/linux/amd64/{program}", KUBERNETES.version), "sha256")
}

fn download_helm_release(cache: &Cache, base_url: &str, temp_directory: &Path) -> Result<PathBuf> {
    let archive_path =
        download_verified_file(cache, &format!("{base_url}/helm-v{}-linux-amd64.tar.gz", HELM.version), "sha256sum")?;
    Command::new("tar").arg("-xzf").arg(archive_path).arg("-C").arg(temp_directory).run_checked()?;
    Ok(temp_directory.join("linux-amd64/helm"))
}

fn download_coredns_release(cache: &Cache, base_url: &str, temp_directory: &Path) -> Result<PathBuf> {
    let url = format!("{base_url}/v{0}/coredns_{0}_linux_amd64.tgz", COREDNS.version);
    let archive_path = download_verified_file(cache, &url, "sha256")?;
    Command::new("tar").arg("-xzf").arg(archive_path).arg("-C").arg(temp_directory).run_checked()?;
    Ok(temp_directory.join("coredns"))
}

fn download_verified_file(cache: &Cache, url: &str, checksum_extension: &str) -> Result<PathBuf> {
    let checksum_file_content = String::from_utf8(cache::fetch_url(&format!("{url}.{checksum_extension}"))?)?;
    cache.download_file(
        url,
        checksum_file_content
            .split_whitespace()
            .next()
            .with_context(|| format!("{url}.{checksum_extension} contains no checksum"))?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::{compute_sha256, read_file, write_file};

    #[test]
    fn upstream_releases_are_verified_and_unpacked() {
        let server_directory = tempfile::tempdir().unwrap();
        let server_directory = server_directory.path();
        let url = format!("file://{}", server_directory.display());
        let cache = Cache { directory: server_directory.join("cache") };

        let kubelet_path = server_directory.join(format!("v{}/bin/linux/amd64/kubelet", KUBERNETES.version));
        write_file(&kubelet_path, "corrupted").unwrap();
        write_file(&kubelet_path.with_extension("sha256"), compute_sha256(b"kubelet")).unwrap();
        assert!(download_kubernetes_release(&cache, &url, "kubelet").is_err());
        write_file(&kubelet_path, "kubelet").unwrap();
        assert_eq!(read_file(&download_kubernetes_release(&cache, &url, "kubelet").unwrap()).unwrap(), b"kubelet");

        let archive_name = format!("helm-v{}-linux-amd64.tar.gz", HELM.version);
        write_file(&server_directory.join("linux-amd64/helm"), "helm").unwrap();
        Command::new("tar")
            .current_dir(server_directory)
            .args(["-czf", &archive_name, "linux-amd64"])
            .run_checked()
            .unwrap();
        let checksum = compute_sha256(&read_file(&server_directory.join(&archive_name)).unwrap());
        write_file(
            &server_directory.join(format!("{archive_name}.sha256sum")),
            format!("{checksum}  {archive_name}\n"),
        )
        .unwrap();
        assert_eq!(read_file(&download_helm_release(&cache, &url, &cache.directory).unwrap()).unwrap(), b"helm");

        let archive_path = server_directory.join(format!("v{0}/coredns_{0}_linux_amd64.tgz", COREDNS.version));
        write_file(&server_directory.join("coredns"), "coredns").unwrap();
        let archive =
            Command::new("tar").current_dir(server_directory).args(["-cz", "coredns"]).capture_stdout().unwrap();
        write_file(&archive_path, &archive).unwrap();
        write_file(&archive_path.with_added_extension("sha256"), compute_sha256(&archive)).unwrap();
        assert_eq!(read_file(&download_coredns_release(&cache, &url, &cache.directory).unwrap()).unwrap(), b"coredns");
    }
}
