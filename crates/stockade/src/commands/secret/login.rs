//! `stockade secret login`

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use stockade_runtime::agents::{self, SERVICES, Service};
use stockade_store::{Home, Vault};

use crate::failure::Failure;
use crate::output::tell;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade secret login claude
  stockade secret login chatgpt -- codex login --device-auth
  stockade secret login chatgpt --from ~/.codex/auth.json")]
pub struct Args {
    /// The subscription
    #[arg(ignore_case = true, value_parser = services())]
    service: &'static Service,
    /// The vault entry [default: CLAUDE_CODE_OAUTH_TOKEN or CHATGPT_LOGIN]
    #[arg(long)]
    name: Option<String>,
    /// Take over the login in an agent's own file, in place of logging in anew
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    from: Option<PathBuf>,
    /// What logs in, outside any sandbox [default: `claude auth login` or `codex login`]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(
    home: &Home,
    vault: &Vault,
    Args { service, name, from, command }: Args,
) -> Result<(), Failure> {
    let name = name.as_deref().unwrap_or(service.entry);
    agents::check_entry(vault, name)?;
    let login = match &from {
        Some(file) => agents::read_login(service, file),
        None => agents::log_in(home, service, &command),
    };
    agents::store_login(vault, name, &login?)?;
    tell(format_args!("Stored the login as {name}. Stockade refreshes it when it is used."));
    if from.is_some() {
        tell("Delete that file: whichever of its two holders refreshes first logs the other out.");
    }
    tell(format_args!(
        "Use it with: stockade policy init --agent NAME --provider {}",
        service.name
    ));
    Ok(())
}

fn services() -> impl TypedValueParser<Value = &'static Service> {
    PossibleValuesParser::new(SERVICES.map(|service| service.name))
        .try_map(|name| Service::named(&name).ok_or("no such service"))
}
