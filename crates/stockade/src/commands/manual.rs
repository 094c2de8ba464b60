//! `stockade completions` and `stockade man`, both made from the definitions behind `--help`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;

use crate::failure::{Failure, Outcome};
use crate::output::{line, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade completions bash > ~/.local/share/bash-completion/completions/stockade
  stockade completions zsh > ~/.zfunc/_stockade
  stockade completions fish > ~/.config/fish/completions/stockade.fish")]
pub struct CompletionsArgs {
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Where the pages go, one for each command. It is made if it is missing.
    folder: PathBuf,
}

pub fn completions(CompletionsArgs { shell }: CompletionsArgs, mut cli: Command) -> Outcome {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "stockade", &mut script);
    line(String::from_utf8_lossy(&script).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(ManArgs { folder }: ManArgs, cli: Command) -> Outcome {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(cli, &folder))
        .map_err(|cause| {
            let folder = folder.display();
            Failure::input(format!("cannot write to {folder}: {cause}. Name a folder of your own."))
        })?;
    say(format_args!("wrote the pages to {}; try `man stockade-run`", folder.display()));
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    /// The words of each example, up to any redirection, pipe or comment.
    fn examples(command: &Command) -> Vec<Vec<String>> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let words = |line: &str| {
            let words = shlex::split(line).unwrap().into_iter();
            words.take_while(|word| ![">", "<", "|", "&"].contains(&&**word)).collect()
        };
        let own = help.lines().filter(|line| line.starts_with("  stockade ")).map(words);
        own.chain(command.get_subcommands().flat_map(examples)).collect()
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let mut cli = Cli::command().disable_help_subcommand(true);
        cli.build();
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
            assert_ne!(examples(command).len(), 0, "{} needs an example", command.get_name());
        }
        for example in examples(&cli) {
            if let Err(error) = Cli::command().try_get_matches_from(&example) {
                panic!("{example:?}: {error}");
            }
        }
    }
}
