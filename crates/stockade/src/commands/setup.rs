//! `stockade setup`

mod vm;

use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Find QEMU, get a kernel and the base image, and boot a VM once.
    Vm(vm::Args),
}

pub fn run(args: Args) -> Outcome {
    match args.part {
        Part::Vm(args) => vm::run(args),
    }
}
