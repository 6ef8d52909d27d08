//! The security contexts and Linux capabilities of the containers that Bellows creates.

use k8s_openapi::api::core::v1::{Capabilities, PodSpec, SeccompProfile, SecurityContext};

use uuid::Uuid;

use super::container::to_non_empty_vec;

/// The runner container's capabilities, all within Pod Security's `baseline` level. QEMU inherits none of them.
pub(super) const RUNNER_CAPABILITIES: [&str; 6] = [
    // Serving DHCP.
    "NET_BIND_SERVICE",
    // Reading an image's files regardless of their owner.
    "DAC_OVERRIDE",
    // Running QEMU as another user.
    "CHOWN",
    "KILL",
    "SETGID",
    "SETUID",
];

/// A helper pod needs these to open a PVC's disk regardless of its owner, and to run QEMU as another user.
pub(super) const DISK_CAPABILITIES: [&str; 5] = ["CHOWN", "DAC_OVERRIDE", "KILL", "SETGID", "SETUID"];

const SELINUX_CATEGORY_COUNT: u32 = 1024;

/// Drops all capabilities except `capabilities`, forbids privilege escalation and applies the default seccomp profile.
pub(super) fn build_security_context(capabilities: &[&str]) -> SecurityContext {
    let added_capabilities = to_non_empty_vec(&capabilities.iter().map(ToString::to_string).collect::<Vec<_>>());
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { add: added_capabilities, drop: Some(vec!["ALL".into()]) }),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    }
}

/// Gives every pod of `namespace` the same SELinux level, unless `spec` has one. With the runtime's random level, a
/// migration's target would relabel a shared volume under its source, and a runner could not use a disk that its
/// attachment pod opened.
pub fn set_selinux_level(spec: &mut PodSpec, namespace: &str) {
    let hash = Uuid::new_v5(&Uuid::NAMESPACE_DNS, namespace.as_bytes()).as_u128() as u32;
    let first_category = hash % SELINUX_CATEGORY_COUNT;
    let distance = 1 + hash / SELINUX_CATEGORY_COUNT % (SELINUX_CATEGORY_COUNT - 1);
    let second_category = (first_category + distance) % SELINUX_CATEGORY_COUNT;
    let level = format!("s0:c{},c{}", first_category.min(second_category), first_category.max(second_category));
    spec.security_context.get_or_insert_default().se_linux_options.get_or_insert_default().level.get_or_insert(level);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn compute_level(namespace: &str) -> String {
        let mut spec = PodSpec::default();
        set_selinux_level(&mut spec, namespace);
        spec.security_context.unwrap().se_linux_options.unwrap().level.unwrap()
    }

    #[test]
    fn each_namespace_has_its_own_level_with_two_ascending_categories() {
        assert_eq!(compute_level("tenant"), compute_level("tenant"));
        let levels: BTreeSet<_> = (0..100).map(|index| compute_level(&format!("tenant-{index}"))).collect();
        assert_eq!(levels.len(), 100);
        for level in levels {
            let (first_category, second_category) = level.strip_prefix("s0:c").unwrap().split_once(",c").unwrap();
            let [first_category, second_category] =
                [first_category, second_category].map(|text| text.parse::<u32>().unwrap());
            assert!(first_category < second_category && second_category < SELINUX_CATEGORY_COUNT, "{level}");
        }
    }
}
