//! `stockade key`: manage the HTTP API's keys.

use std::process::ExitCode;

use serde_json::json;
use stockade_server::keys::{Key, KeyError, Keys, OPERATOR};
use stockade_store::{Home, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade key create --owner team-a --name ci
  stockade key list
  stockade key revoke 4k0t9zqa2m")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key, and print it this once
    Create {
        /// Whose it is. Each owner sees only their own things
        #[arg(long, default_value = OPERATOR)]
        owner: String,
        /// A note on what it is for
        #[arg(long, default_value = "", hide_default_value = true)]
        name: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// List the keys' ids, never the keys
    List {
        /// Only this owner's
        #[arg(long)]
        owner: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Revoke a key, in running servers too
    Revoke {
        /// The key's id, as `list` gives it
        id: String,
    },
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let keys = Keys::open(&home).map_err(Failure::check)?;
    match args.action {
        Action::Create { owner, name, json } => {
            let made = keys.create(&owner, &name, None).map_err(failure)?;
            say(format_args!(
                "made the key {} for {owner}; it is shown only this once",
                made.key.key_id
            ));
            match json {
                true => output::json(&json!(made))?,
                false => output::line(made.api_key)?,
            }
        }
        Action::List { owner, json } => {
            list(&keys.list(owner.as_deref()).map_err(Failure::check)?, json)?
        }
        Action::Revoke { id } => {
            let key = keys.revoke(None, &id, None).map_err(failure)?;
            say(format_args!("revoked the key {id} of {}", key.owner_id));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(keys: &[Key], as_json: bool) -> Result<(), Failure> {
    if as_json {
        return output::json(&json!(keys));
    }
    if keys.is_empty() {
        say("there are no keys; `stockade key create` makes one");
        return Ok(());
    }
    let row = |key: &Key| {
        let created = output::local_time(key.created_at.0);
        [&key.key_id, &key.owner_id, &created, &key.name].map(|cell| escape(cell))
    };
    let header = ["ID", "OWNER", "CREATED", "NAME"];
    output::listing(header, keys.iter().map(row))
}

fn failure(error: KeyError) -> Failure {
    match error {
        KeyError::Unknown(_) => {
            Failure::input(format!("{error}; `stockade key list` gives the ids"))
        }
        KeyError::Invalid(_) | KeyError::TooMany(_) => Failure::input(error),
        KeyError::Storage(_) | KeyError::Audit(_) => Failure::check(error),
    }
}
