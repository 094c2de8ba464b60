//! `stockade policy explain`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use stockade_policy::{Answer, Flags, Host, Question, Refusal};
use stockade_runtime::policy_files;
use stockade_store::Home;

use super::{UNTRUSTED_NOTE, failure, print, read, redaction, rows, screening, warn};
use crate::failure::{Failure, Outcome};
use crate::output::{self, tell};

const UNRESOLVED_NOTE: &str =
    "the name was not resolved; its address is checked when it is dialled";

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(home: &Home, args: Args, cwd: &Path) -> Outcome {
    let asked = format!("{} {}", args.method.unwrap_or_default(), args.target);
    let question = Question::parse(&asked).map_err(Failure::input)?;
    let flags = Flags { allow: args.allow, secrets: args.secret, ..Flags::default() };
    let policy = match args.policy.clone().or_else(|| policy_files::find(cwd)) {
        // Asking grants nothing, so a policy can be questioned before it is trusted.
        Some(path) => {
            let (file, policy) = read(home, &path, &flags, cwd)?;
            if args.policy.is_none() && !file.is_approved(home).map_err(failure)? {
                tell(UNTRUSTED_NOTE);
            }
            policy
        }
        None => policy_files::load(home, None, &flags, cwd).map_err(failure)?.policy,
    };
    warn(&policy);
    let verdict = policy.explain(&question);
    if args.json {
        output::json(&verdict_json(&question, &verdict))?;
    } else {
        print(&verdict_text(&question, &verdict))?;
    }
    Ok(if verdict.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
    rows::table(&rows)
}
