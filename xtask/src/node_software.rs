//! The Debian packages of every machine in the embedded cluster.

use crate::debian::Selection;

pub const NODE_SOFTWARE: Selection = Selection {
    name: "nodes",
    packages: &[
        "bash",
        "catatonit",
        "containerd",
        "containernetworking-plugins",
        "coreutils",
        "dash",
        "e2fsprogs",
        "etcd-server",
        "findutils",
        "grep",
        "iproute2",
        "mount",
        "netbase",
        "nftables",
        "procps",
        "util-linux",
        "xfsprogs",
    ],
    // Of xfsprogs, only xfs_scrub needs ICU and Python.
    excluded_packages: &["iptables", "libicu76", "python3"],
};
