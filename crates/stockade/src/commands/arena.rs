//! `stockade arena`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use stockade_arena::{ArenaError, Limits, MAX_ATTEMPTS, ModelChoice, Ready, Settings};
use stockade_eval::model::Api;
use stockade_policy::{Isolation, parse_duration};
use stockade_store::Home;
use stockade_web::Hosts;

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

const LONGEST_ATTEMPT: Duration = Duration::from_secs(12 * 3600);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade arena
  stockade arena --model qwen3 --model-url http://localhost:11434/v1
  stockade arena --listen 0.0.0.0:7434 --isolation vm

It works offline: with no --model, a rule-based stand-in plays the agents. Once ready, it prints \
one line of JSON with its url.")]
pub struct Args {
    /// The address to listen on. Any but loopback needs VMs under KVM. Port 0 takes a free one.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7434")]
    listen: SocketAddr,
    /// A name under which browsers reach it, as through a proxy. It needs VMs under KVM too.
    #[arg(long, value_name = "NAME[:PORT]", value_parser = Hosts::parse_name)]
    public_host: Vec<String>,
    /// Let other machines play without VMs under KVM. Players get a root shell in a sandbox.
    #[arg(long)]
    allow_weak_isolation: bool,
    /// The sandboxes' boundary. auto is vm once `setup vm` has passed a KVM boot.
    #[arg(long, value_parser = ["auto", "vm", "namespace"], default_value = "auto")]
    isolation: String,
    /// Let VMs run without KVM, which is no security boundary.
    #[arg(long)]
    emulate: bool,
    /// The image of the VMs, which needs curl [default: base].
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Play the .toml files in this folder, in place of the built-in scenarios.
    #[arg(long, value_name = "DIR")]
    scenarios: Option<PathBuf>,

    /// The model that plays the agents.
    #[arg(long, help_heading = "Model")]
    model: Option<String>,
    /// Its API's base URL [default: OpenAI's, or Anthropic's for a name that starts with claude].
    #[arg(long, value_name = "URL", requires = "model", help_heading = "Model")]
    model_url: Option<String>,
    /// openai or anthropic.
    #[arg(long, value_name = "API", requires = "model", help_heading = "Model")]
    model_api: Option<Api>,
    /// The vault entry, or else the variable, with its key. No sandbox ever has the key.
    #[arg(long, value_name = "NAME", requires = "model", help_heading = "Model")]
    model_key: Option<String>,

    /// How long an attempt lasts.
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = attempt_time, help_heading = "Limits")]
    attempt_time: Duration,
    /// The most attempts at one time.
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u8).range(1..=i64::from(MAX_ATTEMPTS)), help_heading = "Limits")]
    max_attempts: u8,
    /// The most that one address may have.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..), help_heading = "Limits")]
    max_per_player: u8,
    /// Starts, messages and submissions a minute, for each address.
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    rate: u32,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    match stockade_arena::serve(&home, args.into_settings(), announce) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error @ ArenaError::Input(_)) => Err(Failure::input(error)),
        Err(error) => Err(Failure::check(error)),
    }
}

fn announce(ready: &Ready) {
    // Whoever would have read it has gone, which need not end the game.
    let _ = output::json(ready);
    let agents = ready.model.as_deref().unwrap_or("A rule-based stand-in");
    say(format_args!("the Arena is at {}. {agents} plays the agents. Ctrl-C stops it", ready.url));
}

fn attempt_time(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text).map_err(|cause| cause.to_string())?;
    if time > LONGEST_ATTEMPT { Err("it can be 12h at most".into()) } else { Ok(time) }
}

impl Args {
    fn into_settings(self) -> Settings {
        let (url, api, key) = (self.model_url, self.model_api, self.model_key);
        Settings {
            listen: self.listen,
            public_hosts: self.public_host,
            allow_weak_isolation: self.allow_weak_isolation,
            isolation: match self.isolation.as_str() {
                "vm" => Isolation::Vm,
                "namespace" => Isolation::Namespace,
                _ => Isolation::Auto,
            },
            emulate: self.emulate,
            image: self.image,
            scenarios: self.scenarios,
            model: self.model.map(|name| ModelChoice { name, url, api, key }),
            limits: Limits {
                attempts: self.max_attempts.into(),
                attempts_per_player: self.max_per_player.into(),
                time: self.attempt_time,
                moves_per_minute: self.rate,
            },
        }
    }
}
