//! `stockade serve`

use std::io::{IsTerminal, stderr};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use stockade_policy::parse_duration;
use stockade_server::keys::KEY_VARIABLE;
use stockade_server::{Judge, LogFormat, Quotas, Ready, ServeError, Settings, TlsFiles};
use stockade_store::Home;
use stockade_web::Hosts;

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade serve
  stockade serve --listen 0.0.0.0:443 --tls-cert cert.pem --tls-key key.pem

The operator's key is $STOCKADE_API_KEY. Without that, the first start makes one and prints it. \
Once ready, it prints one line of JSON with its url, and that of the web console.")]
pub struct Args {
    /// The address to listen on. Port 0 takes a free one.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7433")]
    listen: SocketAddr,
    /// Serve HTTPS with this certificate chain, in PEM form.
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How many sandboxes of each kind to start ahead of their requests.
    #[arg(long, value_name = "N", default_value_t = 4)]
    pool: u8,
    /// How long requests under way may take after SIGTERM or Ctrl-C.
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    grace: Duration,
    /// Stop when standard input ends, as a pipe does when the program that holds it goes.
    #[arg(long)]
    exit_with_stdin: bool,
    /// The form of the log on standard error. Default: text on a terminal, else json.
    #[arg(long, value_parser = ["text", "json", "off"])]
    log: Option<String>,
    /// Send audit events to this OpenTelemetry collector, such as http://localhost:4318.
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,

    /// A name under which browsers may reach the console, besides localhost and addresses. Repeatable.
    #[arg(long, value_name = "NAME[:PORT]", value_parser = Hosts::parse_name, help_heading = "Console")]
    public_host: Vec<String>,
    /// The --out folder of an `eval run`, or a folder of those. Repeatable.
    #[arg(long, value_name = "DIR", default_value = "eval-results", help_heading = "Console")]
    evaluations: Vec<PathBuf>,

    /// The most sandboxes that may be alive.
    #[arg(long, value_name = "N", default_value_t = 500, help_heading = "Limits")]
    max_sandboxes: usize,
    /// The most that one owner may have.
    #[arg(long, value_name = "N", default_value_t = 250, help_heading = "Limits")]
    max_per_owner: usize,
    /// The longest that a sandbox may live, paused or not.
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration, help_heading = "Limits")]
    max_lifetime: Duration,
    /// Requests a second for each owner. Twice as many may come at once.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    rate: u32,
    /// The most connections from one address. Default: half of all that the server takes.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    max_per_address: Option<u32>,
    /// The most wrong keys that one address may send in a minute.
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    max_wrong_keys: u32,
    /// The most templates that one owner may have.
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = "Limits")]
    max_templates: usize,
    /// The most snapshots that one owner may have.
    #[arg(long, value_name = "N", default_value_t = 50, help_heading = "Limits")]
    max_snapshots: usize,
    /// The most volumes that one owner may have.
    #[arg(long, value_name = "N", default_value_t = 50, help_heading = "Limits")]
    max_volumes: usize,
    /// The size of one volume, in MiB.
    #[arg(long, value_name = "N", default_value_t = 1024, help_heading = "Limits")]
    max_volume_mib: u32,

    /// A policy that no sandbox may exceed, whatever its key.
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    ceiling: Option<PathBuf>,
    /// The weakest boundary that a sandbox may have.
    #[arg(long, value_parser = ["namespace", "vm"], default_value = "namespace", help_heading = "Policy")]
    min_isolation: String,
    /// The API of the injection judge, for requests that turn one on.
    #[arg(long, value_name = "URL", requires = "judge_model", help_heading = "Policy")]
    judge_url: Option<String>,
    /// The model to ask there.
    #[arg(long, value_name = "NAME", requires = "judge_url", help_heading = "Policy")]
    judge_model: Option<String>,
    /// The vault entry with the judge's key.
    #[arg(long, value_name = "NAME", requires = "judge_url", help_heading = "Policy")]
    judge_secret: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    match stockade_server::serve(home, args.into_settings()?, announce) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error @ ServeError::Setting(_)) => Err(Failure::input(error)),
        Err(error) => Err(Failure::check(error)),
    }
}

fn announce(ready: &Ready) {
    // Whoever would have read it has gone, which need not end the server.
    let _ = output::line(serde_json::json!(ready));
    if ready.key.is_some() {
        say(
            "made the operator's key, which is shown only this once. `stockade key create` makes more",
        );
    }
    // Elsewhere standard error is a log, which a program reads.
    if stderr().is_terminal() {
        say(format_args!("the console is at {}", ready.console));
    }
}

impl Args {
    fn into_settings(self) -> Result<Settings, Failure> {
        Ok(Settings {
            listen: self.listen,
            tls: self
                .tls_cert
                .zip(self.tls_key)
                .map(|(certificate, key)| TlsFiles { certificate, key }),
            operator_key: operator_key()?,
            quotas: Quotas {
                sandboxes: self.max_sandboxes,
                sandboxes_per_owner: self.max_per_owner,
                lifetime: self.max_lifetime,
                requests_per_second: self.rate,
                connections_per_address: self.max_per_address.map(|count| count as usize),
                wrong_keys_a_minute: self.max_wrong_keys,
                templates: self.max_templates,
                snapshots: self.max_snapshots,
                volumes: self.max_volumes,
                volume_bytes: u64::from(self.max_volume_mib) << 20,
            },
            ceiling: self.ceiling,
            needs_vm: self.min_isolation == "vm",
            judge: (self.judge_url.zip(self.judge_model)).map(|(url, model)| Judge {
                url,
                model,
                secret: self.judge_secret,
            }),
            pool: self.pool.into(),
            grace: self.grace,
            otlp: self.otlp,
            public_hosts: self.public_host,
            evaluations: self.evaluations,
            exit_with_stdin: self.exit_with_stdin,
            log: match self.log.as_deref() {
                Some("text") => LogFormat::Text,
                Some("json") => LogFormat::Json,
                Some(_) => LogFormat::Off,
                None => LogFormat::default(),
            },
        })
    }
}

fn operator_key() -> Result<Option<String>, Failure> {
    let value = std::env::var_os(KEY_VARIABLE).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        key if key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) => {
            Ok(Some(key.into()))
        }
        _ => {
            Err(Failure::input(format!("{KEY_VARIABLE} must be printable ASCII, to fit a header")))
        }
    }
}
