//! `stockade demo`

use std::process::ExitCode;

use stockade_runtime::demo::{self, API_HOST, KEY_VARIABLE, Tour};
use stockade_store::audit::StoredEvent;
use stockade_store::escape;

use super::run::describe_summary;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade demo")]
pub struct Args {
    /// Be the program inside the sandbox, and try to read this file of the host.
    #[arg(long, hide = true, value_name = "FILE")]
    as_agent: Option<std::path::PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    if let Some(private_file) = args.as_agent {
        demo::agent::attempts(&private_file).into_iter().try_for_each(output::line)?;
        return Ok(ExitCode::SUCCESS);
    }
    output::line(format_args!(
        "A small program runs in a real sandbox, against a stand-in API on this machine, as with:\n\n  \
         stockade run --secret {KEY_VARIABLE}@{API_HOST} -- agent"
    ))?;
    let tour = demo::tour().map_err(Failure::check)?;
    let attempts = tour.agent_output.lines().filter_map(|line| line.split_once('\t'));
    section(
        "What the agent tried",
        output::table(attempts.map(|(tried, got)| [tried, got].map(escape))),
    )?;
    section("What the stand-in API received", tour.received.join("\n"))?;
    section("The audit log", output::table(tour.events.iter().map(event_row)))?;
    section("The closing summary", describe_summary(&tour.summary))?;
    conclude(&tour)
}

fn section(title: &str, body: String) -> Result<(), Failure> {
    output::line(format_args!("\n{title}\n  {}", body.replace('\n', "\n  ")))
}

fn event_row(event: &StoredEvent) -> [String; 4] {
    let port = event.port.map(|port| format!(":{port}"));
    let method = event.method.as_ref().map(|method| format!("{method} "));
    let brokered = event.detail.contains_key("secrets").then(|| "  (key brokered)".to_owned());
    let detail = |key| event.detail.get(key).and_then(|value| value.as_str());
    let found = detail("type").zip(detail("source"));
    let found = found.map(|(kind, source)| format!("  ({kind} from {source})"));
    let subject: String = [method, event.host.clone(), port, event.path.clone(), brokered, found]
        .into_iter()
        .flatten()
        .collect();
    [&event.verdict, &event.kind, &event.rule, &subject].map(|text| escape(text))
}

fn conclude(tour: &Tour) -> Outcome {
    let findings = tour.findings();
    let lines: Vec<String> = findings
        .iter()
        .map(|(claim, holds)| format!("{:4}{claim}", if *holds { "yes" } else { "NO" }))
        .collect();
    section("Checked against that evidence", lines.join("\n"))?;
    match findings.iter().all(|(_, holds)| *holds) {
        true => output::line("\nNext, in a project folder: stockade run -- bash")
            .map(|()| ExitCode::SUCCESS),
        false => Err(Failure::check("the demo did not go as it should. Run `stockade doctor`.")),
    }
}
