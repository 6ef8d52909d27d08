//! Runs code in another network namespace. Sockets and processes that it creates stay in that namespace.

use std::fs::File;
use std::{io, thread};

use nix::sched::{CloneFlags, setns};

use crate::environment::get_env_var;

/// Uses a temporary thread, because `setns` permanently affects the calling one.
pub fn run_in_namespace<T: Send>(namespace: &File, run_action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let enter_and_run = || {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        run_action()
    };
    thread::scope(|scope| scope.spawn(enter_and_run).join().unwrap())
}

pub fn run_in_control_plane<T: Send>(run_action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    run_in_namespace(&File::open(get_env_var("BELLOWS_NETNS"))?, run_action)
}
