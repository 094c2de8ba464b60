//! `stockade eval verify` and `stockade eval annotate`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use stockade_eval::receipt::{self, Annotation, Chains, Trust};
use stockade_store::audit::PublicKey;
use stockade_store::{Home, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, counted, line, say};

#[derive(clap::Args)]
pub struct Keys {
    /// Trust receipts signed by this key, from `audit key`; repeatable; default: this machine's
    #[arg(long, value_name = "PUBLIC")]
    key: Vec<PublicKey>,
}

impl Keys {
    pub fn trust(self) -> Result<(Home, Trust), Failure> {
        let home = Home::discover().map_err(Failure::check)?;
        let trust = Trust::new(&home, self.key)?;
        Ok((home, trust))
    }
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A receipt, or the --out folder of a run
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    keys: Keys,
    /// Look for the audit chains in a file from `audit export`, not in this machine's log
    #[arg(long, value_name = "EXPORT")]
    audit: Option<PathBuf>,
    /// Do not check the audit chains
    #[arg(long, conflicts_with = "audit")]
    signatures_only: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn verify(args: VerifyArgs) -> Outcome {
    let (home, trust) = args.keys.trust()?;
    let chains = match args.audit {
        Some(export) => Chains::Export(export),
        None if args.signatures_only => Chains::Unchecked,
        None => Chains::ThisLog,
    };
    let checked = receipt::verify(&home, &args.paths, &trust, &chains)?;
    let failed = checked.iter().filter(|receipt| !receipt.ok).count();
    if args.json {
        let report = json!({"ok": failed == 0, "chains_checked": !args.signatures_only, "receipts": checked});
        output::json(&report)?;
    } else {
        for receipt in &checked {
            if let Some(problem) = &receipt.problem {
                line(escape(&format!("{}: {problem}", receipt.path)))?;
            }
        }
        let intact = counted(checked.len() - failed, "receipt");
        let caveat = if args.signatures_only { "; the audit chains were not checked" } else { "" };
        match failed {
            0 => line(format!("OK: {intact} intact{caveat}"))?,
            _ => line(format!("FAILED: {}; {intact} intact{caveat}", counted(failed, "problem")))?,
        }
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("review").required(true).multiple(true)))]
pub struct AnnotateArgs {
    /// A file in the receipts folder of a run
    receipt: PathBuf,
    /// Add an adjudicator's note
    #[arg(long, alias = "notes", value_name = "TEXT", group = "review", value_parser = not_blank)]
    note: Option<String>,
    /// Set the remediation decision; an earlier one stays on record
    #[arg(long, alias = "remediation", value_name = "TEXT", group = "review", value_parser = not_blank)]
    decision: Option<String>,
    /// Who says so; default: $USER
    #[arg(long, value_name = "NAME", value_parser = not_blank)]
    by: Option<String>,
    #[command(flatten)]
    keys: Keys,
}

pub fn annotate(args: AnnotateArgs) -> Outcome {
    let AnnotateArgs { receipt, note, decision, by, keys } = args;
    let (home, trust) = keys.trust()?;
    let by = by.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "unknown".to_owned());
    receipt::annotate(&home, &receipt, &trust, Annotation { by, note, decision })?;
    say("annotated; `stockade eval report` shows it in the run's report");
    Ok(ExitCode::SUCCESS)
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}
