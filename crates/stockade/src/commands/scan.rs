//! `stockade scan`

mod data;
mod injection;
mod input;
mod listing;

use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade scan data .env
  stockade scan data --types pii --jsonl rows.jsonl
  stockade scan injection mail.txt")]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Find secrets and personal data, with the rules that redaction uses. Exits 1 on a find.
    Data(data::Args),
    /// Find prompt injection, with the detector and defaults that the proxy uses. Exits 1 on a find.
    Injection(injection::Args),
}

pub fn run(args: Args) -> Outcome {
    match args.subject {
        Subject::Data(args) => data::run(args),
        Subject::Injection(args) => injection::run(args),
    }
}
