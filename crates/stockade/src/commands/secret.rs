//! `stockade secret`: manage the vault.

mod input;
mod login;

use std::ffi::OsString;
use std::process::ExitCode;

use stockade_store::{Home, SecretEntry, Vault, VaultError, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, local_time, tell};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade secret set OPENAI_API_KEY
  stockade secret rotate GITHUB_TOKEN < new-token.txt
  stockade secret list")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a secret; the value comes from a prompt or standard input
    Set(Target),
    /// Log in to a Claude or ChatGPT subscription, and keep its tokens here
    Login(login::Args),
    /// List the names in the vault, never the values
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Replace a secret's value, in running sandboxes too
    Rotate(Target),
    /// Remove a secret
    Rm {
        /// The entry's name
        name: String,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The entry's name, such as OPENAI_API_KEY
    #[arg(allow_hyphen_values = true)]
    name: OsString,
    /// Taken only to be refused: clap's own message would repeat what may be a secret.
    #[arg(hide = true, allow_hyphen_values = true)]
    extra: Vec<OsString>,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let vault = Vault::open(&home);
    match args.action {
        Action::Set(target) => {
            let name = target.name()?;
            vault.check_vacant(&name).map_err(failure)?;
            vault.set(&name, &input::read_value(&name)?).map_err(failure)?;
            tell(format_args!(
                "Stored {name}. Use it with: stockade run --secret {name}@HOST -- CMD"
            ));
        }
        Action::Login(args) => login::run(&home, &vault, args)?,
        Action::Rotate(target) => {
            let name = target.name()?;
            vault.check_present(&name).map_err(failure)?;
            vault.rotate(&name, &input::read_value(&name)?).map_err(failure)?;
            tell(format_args!("Rotated {name}."));
        }
        Action::Rm { name } => {
            vault.remove(&name).map_err(failure)?;
            tell(format_args!("Removed {name}."));
        }
        Action::List { json } => list(&vault.list().map_err(failure)?, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Target {
    fn name(self) -> Result<String, Failure> {
        let name = self.name.to_string_lossy();
        if name.contains('=') || !self.extra.is_empty() {
            return Err(Failure::input(
                "give only the name: a value in an argument is seen by other users and kept in \
                 your shell's history. Type it at the prompt, or pipe it to standard input",
            ));
        }
        Ok(name.into_owned())
    }
}

fn list(entries: &[SecretEntry], json: bool) -> Result<(), Failure> {
    if json {
        return output::json(&serde_json::json!(entries));
    }
    if entries.is_empty() {
        tell("The vault is empty. Add a secret with `stockade secret set NAME`.");
        return Ok(());
    }
    let heading = ["NAME", "CREATED", "UPDATED"];
    let rows = entries
        .iter()
        .map(|entry| [escape(&entry.name), local_time(entry.created), local_time(entry.updated)]);
    output::listing(heading, rows)
}

fn failure(error: VaultError) -> Failure {
    if error.is_bad_input() { Failure::input(error) } else { Failure::check(error) }
}
