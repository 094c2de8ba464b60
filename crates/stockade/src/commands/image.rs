//! `stockade image`

mod build;
mod store;

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use stockade_runtime::images::{self, Imported, Login, Pull};
use stockade_sandbox::image::Image;
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

/// Some registries' passwords are signed tokens of several kilobytes.
const MAX_PASSWORD_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade image build base
  stockade image pull python:3.13-slim py
  stockade image ls")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Show no progress.
    #[arg(long, short, global = true)]
    quiet: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Get an image from an OCI registry.
    Pull {
        /// Such as debian:trixie-slim, or REGISTRY/REPOSITORY@sha256:DIGEST.
        reference: String,
        /// What to call it. Default: the reference.
        name: Option<String>,
        /// Log in, with the password on standard input. Default: as `docker login` saved.
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Use no TLS. A registry on loopback needs no such flag.
        #[arg(long)]
        plain_http: bool,
    },
    /// Get an image from an OCI layout, a `docker save` archive or a tar of a root filesystem.
    Import {
        /// A folder, a tar (plain, gzip or zstd), or - for standard input.
        source: PathBuf,
        /// What to call it. Default: the names that the archive gives, else the file's.
        name: Option<String>,
    },
    /// Build an image from a recipe, from packages and commands, or from a Dockerfile.
    Build(Box<build::Args>),
    /// List the images.
    #[command(visible_alias = "list")]
    Ls {
        /// Print a JSON array.
        #[arg(long)]
        json: bool,
    },
    /// Remove names, and each image with its last name.
    Rm {
        /// An id removes the image with all its names.
        #[arg(required = true, value_name = "NAME|ID")]
        images: Vec<String>,
        /// Print a JSON array.
        #[arg(long)]
        json: bool,
    },
    /// Remove the images that have no name, such as the cached stages of builds.
    Prune {
        /// Also remove named images, unless they are in use.
        #[arg(long, short)]
        all: bool,
        /// Print a JSON array.
        #[arg(long)]
        json: bool,
    },
}

pub fn run(Args { action, quiet }: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let progress = &|line: &str| {
        if !quiet {
            output::tell(line);
        }
    };
    let report = |image: &Image, name: &str| {
        if !quiet {
            say(format_args!("{name} is ready: stockade run --image {name} -- CMD"));
        }
        output::line(image.id())
    };
    match action {
        Action::Pull { reference, name, user, plain_http } => {
            let login = user.map(read_login).transpose()?;
            let pull = Pull {
                reference: reference.trim(),
                name: name.as_deref(),
                login,
                plain_http,
                is_untrusted: false,
            };
            let image = pull.run(&home, progress)?;
            report(&image, pull.name.unwrap_or(pull.reference))?;
        }
        Action::Import { source, name } => {
            let imported = images::import(&home, &source, name.as_deref(), progress);
            for Imported { image, names } in imported? {
                report(&image, names.first().map_or(image.short_id(), |name| name.as_str()))?;
            }
        }
        Action::Build(args) => {
            let name = args.name.clone();
            report(&build::run(*args, &home, quiet, progress)?, &name)?;
        }
        Action::Ls { json } => store::list(&images::store(&home), json)?,
        Action::Rm { images, json } => return store::remove(&images::store(&home), &images, json),
        Action::Prune { all, json } => store::prune(&images::store(&home), all, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read_login(user: String) -> Result<Login, Failure> {
    const HOW: &str = "--user takes only a name, and the password through a pipe: \
        printenv TOKEN | stockade image pull --user NAME ...";
    let mut password = String::new();
    if !user.contains(':') && !io::stdin().is_terminal() {
        let read = io::stdin().take(MAX_PASSWORD_BYTES).read_to_string(&mut password);
        read.map_err(|cause| Failure::input(format!("could not read the password: {cause}")))?;
    }
    match password.trim_end_matches(['\r', '\n']) {
        "" => Err(Failure::input(HOW)),
        password => Ok(Login { user, password: password.into() }),
    }
}
