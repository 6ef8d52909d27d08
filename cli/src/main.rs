//! The `kubectl vm` plugin. It calls the API server directly for objects, and runs `kubectl` for streams into pods.

mod arguments;
mod change;
mod cluster;
mod commands;
mod completion;
mod guest;
mod image_command;
mod json;
mod kubevirt;
mod manifests;
mod output;
mod progress;
mod selection;
mod sizes;
mod terminal;
mod wait;

use std::{env, process};

use anyhow::Result;
use clap::Parser;

use crate::arguments::Arguments;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let exit_code = run_plugin().await.unwrap_or_else(|error| {
        output::print_error(&error);
        1
    });
    // Returning would block on a pending read of standard input.
    process::exit(exit_code)
}

async fn run_plugin() -> Result<i32> {
    if let Some(result) = commands::copy::run_as_transport() {
        return result;
    }
    if env::args_os().nth(1).is_some_and(|argument| argument == "__complete") {
        completion::print_completions(
            env::args_os().skip(2).map(|argument| argument.to_string_lossy().into()).collect(),
        )
        .await;
        return Ok(0);
    }
    let Arguments { command, connection } = Arguments::parse();
    command.run_command(connection).await
}
