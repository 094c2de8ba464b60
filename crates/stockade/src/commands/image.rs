//! `stockade image`

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_runtime::images;
use stockade_sandbox::image::ImageName;
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Import a tar of a root filesystem.
    Import { source: PathBuf, name: String },
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let Action::Import { source, name } = args.action;
    let name = ImageName::parse(&name).map_err(Failure::input)?;
    output::line(images::import(&home, &source, &name).map_err(Failure::check)?.id())?;
    Ok(ExitCode::SUCCESS)
}
