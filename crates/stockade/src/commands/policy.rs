//! `stockade policy`: write, check, question and approve policy files.

mod against;
mod agent;
mod explain;
mod grants;
mod recording;
mod redaction;
mod rows;
mod scope;
mod screening;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use stockade_policy::{Flags, Policy, json_schema};
use stockade_runtime::learning;
use stockade_runtime::policy_files::{self, DEFAULT_FILE, LoadError, PolicyFile};
use stockade_store::{AuditError, Home, escape, trust};

use crate::failure::{Failure, Outcome};
use crate::output::{self, can_ask, confirm, shown, tell};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade policy init
  stockade policy check
  stockade policy explain https://api.example.com/v1/files
  stockade policy trust")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a commented starter policy and trust it. Never overwrites a file.
    Init {
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
        /// Write a working policy for claude-code, codex, opencode, mini-swe-agent, hermes or openclaw.
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// Its models' source: a key for anthropic, openai or openrouter, or a login to claude or
        /// chatgpt [default: the first whose credential you have].
        #[arg(long, value_name = "NAME", requires = "agent")]
        provider: Option<String>,
    },
    /// Validate a policy and list what it grants.
    Check {
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
        /// Replay this past run instead, and list what would change. Exits with 1 if it would break.
        #[arg(long, value_name = "NAME")]
        against: Option<String>,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Say whether a host or URL is allowed, and why. Exits with 1 if it is refused.
    Explain(explain::Args),
    /// Review the policy in a folder and approve it for `stockade run`.
    Trust {
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
        /// Do not ask, even on a terminal.
        #[arg(long, short)]
        yes: bool,
        /// Take the approval back.
        #[arg(long, conflicts_with = "yes")]
        revoke: bool,
    },
    /// Print the JSON Schema of a policy, for editors.
    Schema,
}

pub fn run(args: Args) -> Outcome {
    let home = || Home::discover().map_err(Failure::check);
    let here = || {
        std::env::current_dir()
            .map_err(|cause| Failure::check(format!("cannot find the current folder: {cause}")))
    };
    match args.action {
        Action::Init { file, agent: Some(name), provider } => {
            agent::init(&home()?, &here()?.join(file), &name, provider.as_deref())
        }
        Action::Init { file, .. } => init(&home()?, &here()?.join(file)),
        Action::Check { file, against: Some(name), json } => {
            check_against(&home()?, &file, &here()?, &name, json)
        }
        Action::Check { file, json, .. } => check(&home()?, &file, &here()?, json),
        Action::Explain(question) => explain::run(&home()?, question, &here()?),
        Action::Trust { file, revoke: true, .. } => revoke(&home()?, &file),
        Action::Trust { file, yes, .. } => approve(&home()?, &file, &here()?, yes),
        Action::Schema => print(&format!("{:#}\n", json_schema())),
    }
}

fn init(home: &Home, path: &Path) -> Outcome {
    policy_files::init(home, path).map_err(failure)?;
    tell(format_args!("Wrote and trusted {}. It allows no host yet.", shown(path)));
    tell("Edit it, then approve your changes with `stockade policy trust`.");
    Ok(ExitCode::SUCCESS)
}

fn check(home: &Home, path: &Path, cwd: &Path, json: bool) -> Outcome {
    let (file, policy) = read(home, path, &Flags::default(), cwd)?;
    let trusted = file.is_approved(home).map_err(failure)?;
    if json {
        output::json(&json!({
            "file": file.path().to_string_lossy(),
            "trusted": trusted,
            "policy": policy.canonical_json(),
            "warnings": policy.warnings,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    print(&grants::describe(&policy))?;
    warn(&policy);
    tell(format_args!("{} is valid.", shown(file.path())));
    if !trusted && path.ends_with(DEFAULT_FILE) {
        tell(UNTRUSTED_NOTE);
    }
    Ok(ExitCode::SUCCESS)
}

fn check_against(home: &Home, path: &Path, cwd: &Path, name: &str, json: bool) -> Outcome {
    let (file, policy) = read(home, path, &Flags::default(), cwd)?;
    let replay = learning::replay(home, name, &policy).map_err(|error| match error {
        AuditError::UnknownSandbox(_) => Failure::input(error),
        _ => Failure::check(error),
    })?;
    if json {
        let mut fields = json!(replay);
        fields["file"] = file.path().to_string_lossy().into();
        fields["warnings"] = json!(policy.warnings);
        output::json(&fields)?;
    } else {
        if !replay.changes.is_empty() {
            print(&against::describe(&replay))?;
        }
        warn(&policy);
        tell(against::conclusion(&replay));
    }
    Ok(if against::breaks(&replay) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn approve(home: &Home, path: &Path, cwd: &Path, yes: bool) -> Outcome {
    let (file, policy) = read(home, path, &Flags::default(), cwd)?;
    print(&grants::describe(&policy))?;
    warn(&policy);
    if !yes && can_ask() && !confirm("Grant this to agents run here?")? {
        return Err(Failure::check("nothing was approved"));
    }
    file.approve(home).map_err(failure)?;
    tell(format_args!("Trusted {}, until it or a file that it names changes.", shown(file.path())));
    Ok(ExitCode::SUCCESS)
}

fn revoke(home: &Home, path: &Path) -> Outcome {
    let was_trusted = trust::revoke(home, path).map_err(Failure::check)?;
    tell(format_args!(
        "{} {} trusted.",
        shown(path),
        if was_trusted { "is no longer" } else { "was not" }
    ));
    Ok(ExitCode::SUCCESS)
}

fn read(
    home: &Home,
    path: &Path,
    flags: &Flags,
    cwd: &Path,
) -> Result<(PolicyFile, Policy), Failure> {
    if path == Path::new(DEFAULT_FILE) && policy_files::find(cwd).is_none() {
        return Err(Failure::input(format!(
            "there is no {DEFAULT_FILE} here; write one with `stockade policy init`, or name a file"
        )));
    }
    let file = PolicyFile::read(&cwd.join(path)).map_err(failure)?;
    let policy = file.compile(home, flags, cwd).map_err(failure)?.policy;
    Ok((file, policy))
}

fn warn(policy: &Policy) {
    for warning in &policy.warnings {
        output::say(format_args!("warning: {}", escape(warning)));
    }
}

fn failure(error: LoadError) -> Failure {
    match error {
        LoadError::Storage(_) | LoadError::Write { .. } => Failure::check(error),
        _ => Failure::input(error),
    }
}

fn print(text: &str) -> Outcome {
    output::line(text.trim_end_matches('\n')).map(|()| ExitCode::SUCCESS)
}

const UNTRUSTED_NOTE: &str = "`stockade run` will not pick up this stockade.toml until you approve it: stockade policy trust";
