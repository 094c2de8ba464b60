//! `stockade image build`

use std::path::{Path, PathBuf};

use stockade_policy::Flags;
use stockade_runtime::Summary;
use stockade_runtime::images::{
    Additions, Bootstrap, Build, Instructions, Progress, end_builds_on_signals,
};
use stockade_sandbox::image::Image;
use stockade_store::Home;

use crate::commands::run::describe_summary;
use crate::failure::Failure;
use crate::output::say;

const WITHOUT_DOCKERFILE: [&str; 5] = ["from", "package", "run", "env", "bootstrap"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade image build python
  stockade image build tools --from python --package jq,ripgrep --env PAGER=cat
  stockade image build app . --allow downloads.example.com")]
pub struct Args {
    /// What to call it. `base`, `python` and `node` have recipes, to which flags add.
    pub name: String,
    /// The folder with the Dockerfile, and with the files that it copies.
    #[arg(conflicts_with_all = WITHOUT_DOCKERFILE)]
    context: Option<PathBuf>,
    /// Run every command again, even if an earlier build ran the same.
    #[arg(long)]
    no_cache: bool,

    /// The Dockerfile. Default: the one in CONTEXT.
    #[arg(long, short, conflicts_with_all = WITHOUT_DOCKERFILE, help_heading = "Dockerfile")]
    file: Option<PathBuf>,
    /// A value for an ARG, or the one that this shell has. Use --secret for keys.
    #[arg(long, value_name = "K[=V]", value_parser = variable, help_heading = "Dockerfile")]
    build_arg: Vec<(String, String)>,

    /// The image to start from, pulled if it is missing. Default: base.
    #[arg(long, value_name = "IMAGE", help_heading = "Without a Dockerfile")]
    from: Option<String>,
    /// Install Debian packages. The image's own mirrors are allowed for it.
    #[arg(long, value_name = "NAME,...", help_heading = "Without a Dockerfile")]
    package: Vec<String>,
    /// Then run a shell command, as root. Repeatable.
    #[arg(long, value_name = "COMMAND", help_heading = "Without a Dockerfile")]
    run: Vec<String>,
    /// Set a variable in the image.
    #[arg(long, value_name = "K[=V]", value_parser = variable, help_heading = "Without a Dockerfile")]
    env: Vec<(String, String)>,
    /// Start from a root that mmdebstrap makes, with the packages of `base`. Needs no registry.
    #[arg(long, conflicts_with = "from", help_heading = "Without a Dockerfile")]
    bootstrap: bool,
    /// The release to bootstrap. Default: this machine's.
    #[arg(long, requires = "bootstrap", help_heading = "Without a Dockerfile")]
    suite: Option<String>,
    /// A URL or a `deb` line to bootstrap from. Default: this machine's apt sources.
    #[arg(long, requires = "bootstrap", help_heading = "Without a Dockerfile")]
    mirror: Vec<String>,

    /// Let the build's commands reach a host. Repeatable.
    #[arg(long, value_name = "HOST[:PORT]|@GROUP", help_heading = "Sandbox")]
    allow: Vec<String>,
    /// Broker a key to HOST. The commands, and so the image, get only a decoy.
    #[arg(long, value_name = "NAME@HOST", help_heading = "Sandbox")]
    secret: Vec<String>,
    /// A policy file for the build's sandboxes.
    #[arg(long, value_name = "FILE", help_heading = "Sandbox")]
    policy: Option<PathBuf>,
    /// End each sandbox after this long, such as 10m.
    #[arg(long, value_name = "DURATION", help_heading = "Sandbox")]
    timeout: Option<String>,
}

pub fn run(args: Args, home: &Home, quiet: bool, progress: Progress<'_>) -> Result<Image, Failure> {
    let additions = Additions {
        from: args.from,
        packages: args.package,
        commands: args.run,
        environment: args.env,
    };
    let instructions = if args.context.is_some() || args.file.is_some() {
        let context = args.context.unwrap_or_else(|| ".".into());
        let file = args.file.unwrap_or_else(|| dockerfile_in(&context));
        Instructions::Dockerfile { file, context, arguments: args.build_arg.into_iter().collect() }
    } else if !args.build_arg.is_empty() {
        return Err(Failure::input("--build-arg is for a Dockerfile. Give its folder, or --file."));
    } else if args.bootstrap {
        Instructions::Bootstrap(Bootstrap { suite: args.suite, mirrors: args.mirror }, additions)
    } else {
        Instructions::Additions(additions)
    };
    let on_summary = |summary: &Summary| {
        let has_refusals = summary.tally.as_ref().is_ok_and(|tally| tally.refused() > 0);
        if has_refusals && !quiet {
            say(describe_summary(summary));
        }
    };
    let build = Build {
        tenant: None,
        home,
        name: &args.name,
        instructions,
        policy_file: args.policy.map(std::path::absolute).transpose().map_err(Failure::input)?,
        flags: Flags {
            allow: args.allow,
            secrets: args.secret,
            timeout: args.timeout,
            ..Flags::default()
        },
        uses_cache: !args.no_cache,
        progress,
        on_summary: &on_summary,
    };
    end_builds_on_signals()?;
    Ok(build.run()?)
}

fn dockerfile_in(context: &Path) -> PathBuf {
    let paths = ["Dockerfile", "Containerfile", "dockerfile"].map(|name| context.join(name));
    paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]).clone()
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, value.to_owned()),
        None => (text, std::env::var(text).map_err(|_| "it is not set here; write NAME=VALUE")?),
    };
    if name.is_empty() || name.contains(char::is_whitespace) {
        return Err("write NAME=VALUE, with no space before the =".into());
    }
    Ok((name.into(), value))
}
