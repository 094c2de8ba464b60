//! `stockade snapshot fork`. Each clone has a supervisor of its own, as any sandbox has.

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Child, Command, ExitCode, Stdio};

use stockade_runtime::snapshots::Snapshots;
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(
    after_help = "Clones write to no folder of the host and publish no port: each one's changes to the \
workspace wait for `stockade diff NAME`. With no CMD they \
stay in the background, for `stockade exec`, until `stockade kill`."
)]
pub struct Args {
    /// A snapshot, or a running sandbox, of which one is taken first.
    #[arg(value_name = "SNAPSHOT|SANDBOX")]
    source: String,
    /// How many clones to start.
    #[arg(long, short = 'n', default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    /// Name the clone NAME, or several NAME-1, NAME-2 and so on. Default: names are made up.
    #[arg(long)]
    name: Option<String>,
    /// End each clone after this long, in place of the policy's timeout.
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// Run this in every clone at once, and exit with the highest status.
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(home: &Home, mut args: Args) -> Outcome {
    if !Snapshots::new(home).exists(&args.source) {
        args.source = super::create(home, &args.source, None)
            .map_err(|failure| Failure {
                message: format!("there is no snapshot {:?}, and {}", args.source, failure.message),
                ..failure
            })?
            .name;
    }
    let clones: Vec<_> = (1..=args.count).map(|number| args.start(number)).collect();
    let mut worst = 0;
    for clone in clones {
        let status =
            clone.and_then(follow).map_err(|cause| say(format_args!("a clone failed: {cause}")));
        worst = worst.max(status.unwrap_or(Failure::LAUNCH_STATUS));
    }
    Ok(ExitCode::from(worst))
}

impl Args {
    fn start(&self, number: u16) -> io::Result<Child> {
        let mut clone = Command::new(std::env::current_exe()?);
        clone.args(["snapshot", "restore", "--as-fork", &self.source]).stdin(Stdio::null());
        let suffix = if self.count > 1 { format!("-{number}") } else { String::new() };
        clone.args(self.name.iter().map(|name| format!("--name={name}{suffix}")));
        clone.args(self.timeout.iter().map(|timeout| format!("--timeout={timeout}")));
        if self.command.is_empty() {
            clone.stdout(Stdio::piped());
        }
        clone.arg("--").args(&self.command).spawn()
    }
}

/// Waits until a clone in the background is up, or one with a command has ended.
fn follow(mut clone: Child) -> io::Result<u8> {
    let mut name = String::new();
    clone.stdout.take().map(|mut said| said.read_to_string(&mut name)).transpose()?;
    if name.is_empty() {
        return Ok(clone.wait()?.code().map_or(u8::MAX, |code| code as u8));
    }
    output::line(name.trim_end()).map_err(|failure| io::Error::other(failure.message))?;
    Ok(0)
}
