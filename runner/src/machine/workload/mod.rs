//! The command that Bellows's agent runs in the guest.

mod image_config;

use anyhow::{Context, Result};
use bellows_protocol::agent::{ProcessContext, Workload};
use bellows_protocol::control::RootImage;
use bellows_shared::vm::Guest;

pub use self::image_config::RootImageResolver;

/// Applies the spec's command, arguments and environment over the image's `context`.
pub fn build_workload(guest: &Guest, mut context: ProcessContext) -> Workload {
    context.env.extend(guest.env.iter().map(|variable| (variable.name.clone(), variable.value.clone())));
    Workload { command: guest.command.clone(), args: guest.args.clone(), context }
}

/// Resolves the command that a container of the plain `image` would run.
pub async fn resolve_plain_image_workload(
    resolver: &RootImageResolver<'_>,
    image: &str,
    mut context: ProcessContext,
    hostname: &str,
) -> Result<Workload> {
    context.env.insert("HOSTNAME".into(), hostname.into());
    let workload = build_workload(&resolver.run_config.spec.guest, context);
    if !workload.command.is_empty() {
        return Ok(workload);
    }
    apply_entrypoint(workload, resolver.resolve_root_image(image).await?)
}

fn apply_entrypoint(workload: Workload, image: RootImage) -> Result<Workload> {
    let command =
        image.into_command(workload.args).context("the image has no Entrypoint or Cmd; set spec.guest.command")?;
    Ok(Workload { command, args: Vec::new(), context: workload.context })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn args_replace_cmd_and_keep_the_entrypoint() {
        let split_words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        let resolve_command = |entrypoint, cmd, args| {
            let image = RootImage { id: String::new(), entrypoint: split_words(entrypoint), cmd: split_words(cmd) };
            apply_entrypoint(Workload { args: split_words(args), ..Workload::default() }, image)
                .map(|workload| workload.command.join(" "))
        };
        assert_eq!(resolve_command("entry", "cmd", "").unwrap(), "entry cmd");
        assert_eq!(resolve_command("entry", "cmd", "arg").unwrap(), "entry arg");
        assert_eq!(resolve_command("", "cmd", "arg").unwrap(), "arg");
        assert!(resolve_command("", "", "").is_err());
    }
}
