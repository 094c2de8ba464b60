//! `stockade policy`: write, check, question and approve policy files.

mod against;
mod agent;
mod grants;
mod recording;
mod redaction;
mod scope;
mod screening;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use stockade_policy::{Answer, Flags, Host, Policy, Question, Refusal, json_schema};
use stockade_runtime::learning;
use stockade_runtime::policy_files::{self, DEFAULT_FILE, LoadError, PolicyFile};
use stockade_store::{AuditError, Home, escape, escape_json, trust};

use crate::failure::{Failure, Outcome};
use crate::output;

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
    Explain(Explain),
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

#[derive(clap::Args)]
struct Explain {
    /// The port is 443 unless one is given or the URL implies it.
    #[arg(value_name = "HOST[:PORT]|URL")]
    target: String,
    /// An HTTP method, git-fetch, git-push or websocket [default: GET].
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// The policy to ask [default: ./stockade.toml, if there is one].
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Allow this too, as `run` would. Repeatable.
    #[arg(long, value_name = "HOST[:PORT]|@GROUP")]
    allow: Vec<String>,
    /// Broker this secret too, as `run` would. Repeatable.
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<String>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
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
        Action::Explain(question) => explain(&home()?, question, &here()?),
        Action::Trust { file, revoke: true, .. } => revoke(&home()?, &file),
        Action::Trust { file, yes, .. } => approve(&home()?, &file, &here()?, yes),
        Action::Schema => print(&format!("{:#}\n", json_schema())),
    }
}

fn init(home: &Home, path: &Path) -> Outcome {
    policy_files::init(home, path).map_err(failure)?;
    eprintln!("Wrote and trusted {}. It allows no host yet.", shown(path));
    eprintln!("Edit it, then approve your changes with `stockade policy trust`.");
    Ok(ExitCode::SUCCESS)
}

fn check(home: &Home, path: &Path, cwd: &Path, json: bool) -> Outcome {
    let (file, policy) = read(home, path, &Flags::default(), cwd)?;
    let trusted = file.is_approved(home).map_err(failure)?;
    if json {
        return print_json(&json!({
            "file": file.path().to_string_lossy(),
            "trusted": trusted,
            "policy": policy.canonical_json(),
            "warnings": policy.warnings,
        }));
    }
    print(&grants::describe(&policy))?;
    warn(&policy);
    eprintln!("{} is valid.", shown(file.path()));
    if !trusted && path.ends_with(DEFAULT_FILE) {
        eprintln!("{UNTRUSTED_NOTE}");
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
        print_json(&fields)?;
    } else {
        if !replay.changes.is_empty() {
            print(&against::describe(&replay))?;
        }
        warn(&policy);
        eprintln!("{}", against::conclusion(&replay));
    }
    Ok(if against::breaks(&replay) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn explain(home: &Home, args: Explain, cwd: &Path) -> Outcome {
    let asked = format!("{} {}", args.method.unwrap_or_default(), args.target);
    let question = Question::parse(&asked).map_err(Failure::input)?;
    let flags = Flags { allow: args.allow, secrets: args.secret, ..Flags::default() };
    let policy = match args.policy.clone().or_else(|| policy_files::find(cwd)) {
        // Asking grants nothing, so a policy can be questioned before it is trusted.
        Some(path) => {
            let (file, policy) = read(home, &path, &flags, cwd)?;
            if args.policy.is_none() && !file.is_approved(home).map_err(failure)? {
                eprintln!("{UNTRUSTED_NOTE}");
            }
            policy
        }
        None => policy_files::load(home, None, &flags, cwd).map_err(failure)?.policy,
    };
    warn(&policy);
    let verdict = policy.explain(&question);
    if args.json {
        print_json(&verdict_json(&question, &verdict))?;
    } else {
        print(&verdict_text(&question, &verdict))?;
    }
    Ok(if verdict.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn approve(home: &Home, path: &Path, cwd: &Path, yes: bool) -> Outcome {
    let (file, policy) = read(home, path, &Flags::default(), cwd)?;
    print(&grants::describe(&policy))?;
    warn(&policy);
    if !yes
        && io::stdin().is_terminal()
        && io::stderr().is_terminal()
        && !confirm("Grant this to agents run here?")?
    {
        return Err(Failure::check("nothing was approved"));
    }
    file.approve(home).map_err(failure)?;
    eprintln!("Trusted {}, until it or a file that it names changes.", shown(file.path()));
    Ok(ExitCode::SUCCESS)
}

fn revoke(home: &Home, path: &Path) -> Outcome {
    let was_trusted = trust::revoke(home, path).map_err(Failure::check)?;
    eprintln!("{} {} trusted.", shown(path), if was_trusted { "is no longer" } else { "was not" });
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

pub(super) fn confirm(question: &str) -> Result<bool, Failure> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Failure::check)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn verdict_json(question: &Question, verdict: &Result<Answer, Refusal>) -> serde_json::Value {
    let (mut fields, word) = match verdict {
        Ok(answer) => (json!(answer), "allow"),
        Err(refusal) => (json!(refusal), "deny"),
    };
    fields["verdict"] = word.into();
    fields["host"] = question.destination.host.to_string().into();
    fields["port"] = question.destination.port.into();
    fields["path"] = question.path.as_ref().map(|path| path.path()).into();
    fields["method"] = question.path.as_ref().map(|_| &*question.action.method).into();
    fields
}

fn verdict_text(question: &Question, verdict: &Result<Answer, Refusal>) -> String {
    let Question { destination, path, .. } = question;
    let method = match &*question.action.method {
        _ if question.action.websocket => "websocket ".into(),
        "GET" => String::new(),
        method => format!("{method} "),
    };
    let target = format!("{method}{destination}{}", path.as_ref().map_or("", |path| path.path()));
    let rows = match verdict {
        Err(Refusal { rule, reason, remedy }) => vec![
            ("refused", target),
            ("rule", rule.clone()),
            ("reason", reason.clone()),
            ("remedy", remedy.clone().unwrap_or("none: no flag allows this".into())),
        ],
        Ok(answer) => {
            let key = match answer.secrets.as_slice() {
                [] => "none is attached".into(),
                secrets => format!("{} is attached", secrets.join(", ")),
            };
            let mut rows = vec![("allowed", target), ("rule", answer.rule.clone()), ("key", key)];
            rows.extend(redaction::treatment("model request", &answer.redact_model));
            rows.extend(redaction::treatment("other request", &answer.redact));
            rows.extend(screening::actions("model request", &answer.screen_model));
            rows.extend(screening::actions("other reply", &answer.screen));
            if answer.passthrough {
                rows.push(("note", "TLS is relayed unopened".into()));
            }
            if answer.http_only && path.is_none() {
                rows.push((
                    "note",
                    "HTTP only, and the path and method can matter; ask about a URL".into(),
                ));
            }
            match (answer.route, &destination.host) {
                (Some(route), _) => rows.push(("route", route.to_string())),
                (None, Host::Name(_)) => rows.push(("note", UNRESOLVED_NOTE.into())),
                (None, Host::Address(_)) => {}
            }
            rows
        }
    };
    grants::table(&rows)
}

fn warn(policy: &Policy) {
    for warning in &policy.warnings {
        eprintln!("stockade: warning: {}", escape(warning));
    }
}

fn failure(error: LoadError) -> Failure {
    match error {
        LoadError::Storage(_) | LoadError::Write { .. } => Failure::check(error),
        _ => Failure::input(error),
    }
}

fn print_json(value: &serde_json::Value) -> Outcome {
    print(&format!("{}\n", escape_json(&value.to_string())))
}

fn print(text: &str) -> Outcome {
    output::line(text.trim_end_matches('\n')).map(|()| ExitCode::SUCCESS)
}

fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy())
}

const UNTRUSTED_NOTE: &str = "`stockade run` will not pick up this stockade.toml until you approve it: stockade policy trust";
const UNRESOLVED_NOTE: &str =
    "the name was not resolved; its address is checked when it is dialled";
