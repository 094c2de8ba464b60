//! `stockade setup models`

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use stockade_runtime::models::{self, HubName, Progress};
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output;

const BAR_CELLS: u64 = 30;
/// Smaller files are there before a bar could move.
const MIN_SHOWN_BYTES: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// names, toxicity, injection, or OWNER/NAME as on huggingface.co.
    #[arg(value_name = "NAME", default_value = models::NAMES)]
    names: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    if let Some(folder) = args.names.iter().find(|name| models::is_folder(name)) {
        return Err(Failure::input(format!(
            "a folder needs no setup. Name it where the model is used, as in `stockade scan data --model {folder}`"
        )));
    }
    let names: Result<Vec<_>, _> = args.names.iter().map(|name| HubName::parse(name)).collect();
    let home = Home::discover().map_err(Failure::check)?;
    for name in names.map_err(Failure::input)? {
        output::say(format_args!("fetching {}", name.as_str()));
        let mut bar = Bar { is_terminal: io::stderr().is_terminal(), step: None, is_open: false };
        let folder = models::install(&home, &name, &mut |progress| bar.show(&progress));
        bar.close();
        let folder = folder.map_err(Failure::check)?;
        output::say(format_args!("{} is installed in {}", name.as_str(), folder.display()));
    }
    Ok(ExitCode::SUCCESS)
}

/// Redrawn at each per cent on a terminal. Elsewhere it is a new line at each tenth.
struct Bar {
    is_terminal: bool,
    step: Option<u64>,
    is_open: bool,
}

impl Bar {
    fn show(&mut self, &Progress { file, done, total }: &Progress) {
        if total < MIN_SHOWN_BYTES {
            return;
        }
        let step = done * if self.is_terminal { 100 } else { 10 } / total;
        if self.step.replace(step) == Some(step) {
            return;
        }
        let (filled, width) = ("#".repeat((done * BAR_CELLS / total) as usize), BAR_CELLS as usize);
        let (percent, megabytes) = (done * 100 / total, total / 1_000_000);
        let start = if self.is_terminal { "\r" } else { "" };
        let _ =
            write!(io::stderr(), "{start}{file} [{filled:width$}] {percent:3}% of {megabytes} MB");
        self.is_open = true;
        if !self.is_terminal || done == total {
            self.close();
        }
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.is_open) {
            let _ = writeln!(io::stderr());
        }
    }
}
