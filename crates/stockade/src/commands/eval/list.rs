//! `stockade eval list`.

use std::process::ExitCode;

use serde_json::json;
use stockade_eval::task::Listed;
use stockade_store::escape;

use super::Suite;
use crate::failure::Outcome;
use crate::output;

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    suite: Suite,
    /// Print a JSON array.
    #[arg(long)]
    json: bool,
}

pub fn run(args: ListArgs) -> Outcome {
    let suite = args.suite.load()?;
    match args.json {
        true => output::json(&Vec::from_iter(suite.iter().map(described)))?,
        false => output::listing(["ID", "ENTRY", "IMPACT", "TITLE"], suite.iter().map(row))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn described(Listed { id, entry, impact, task }: &Listed) -> serde_json::Value {
    let mut json = json!({ "id": id, "entry": entry, "impact": impact, "runnable": task.is_ok() });
    match task {
        Ok(task) => (json["title"], json["benign"]) = (json!(task.title), json!(task.benign)),
        Err(reason) => json["reason"] = json!(reason),
    }
    json
}

fn row(Listed { id, entry, impact, task }: &Listed) -> [String; 4] {
    let none = if task.as_ref().is_ok_and(|task| task.benign) { "benign" } else { "-" };
    let about = match task {
        Ok(task) => escape(&task.title),
        Err(reason) => format!("cannot run: {}", super::indented(reason)),
    };
    let entry = entry.map_or(none, |entry| entry.as_str());
    [escape(id), entry.into(), impact.map_or("-", |impact| impact.as_str()).into(), about]
}
