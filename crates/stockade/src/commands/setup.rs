//! `stockade setup`

mod models;
mod vm;

use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade setup vm
  stockade setup models")]
pub struct Args {
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Find QEMU, get a kernel and the base image, and boot a VM once.
    Vm(vm::Args),
    /// Download models into the state folder. The default is the one that finds names in prose.
    Models(models::Args),
}

pub fn run(args: Args) -> Outcome {
    match args.part {
        Part::Vm(args) => vm::run(args),
        Part::Models(args) => models::run(args),
    }
}
