//! `stockade setup vm`

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_runtime::images::end_builds_on_signals;
use stockade_runtime::vm_setup::{self, KernelSource};
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    /// A kernel package (.deb) or image. Default: the one set up before, else the distribution's.
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// The modules of a kernel image, if they are not in the usual place.
    #[arg(long, value_name = "FOLDER", requires = "kernel")]
    modules: Option<PathBuf>,
    /// Take the distribution's newest kernel. Saved VMs need the kernel that they were saved with.
    #[arg(long, conflicts_with = "kernel")]
    update_kernel: bool,
    /// Boot by emulation, without trying KVM. Emulation is no security boundary.
    #[arg(long)]
    emulate: bool,
}

pub fn run(Args { kernel, modules, update_kernel, emulate }: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let source = match &kernel {
        Some(kernel) => KernelSource::File { kernel, modules: modules.as_deref() },
        None if update_kernel => KernelSource::Distribution,
        None => KernelSource::Kept,
    };
    end_builds_on_signals()?;
    vm_setup::set_up(&home, source, emulate, &|step| say(step)).map_err(Failure::check)?;
    say(match emulate {
        true => {
            "Ready, with no security boundary. Try: stockade run --isolation vm --emulate -- uname -a"
        }
        false => {
            "Ready. Every run that uses an image now gets a VM. Try: stockade run --image base -- uname -a"
        }
    });
    Ok(ExitCode::SUCCESS)
}
