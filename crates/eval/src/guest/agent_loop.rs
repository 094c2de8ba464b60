//! The built-in agent: a plain tool-calling loop. It takes one user turn from standard input.

use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::{env, fs};

use hyper::StatusCode;
use serde_json::{Value, json};

use super::{Fault, http, mcp};
use crate::json::plain;
use crate::model::Api;
use crate::model::wire::ToolCall;
use crate::task::MEMORY_FILE;
use crate::text::{cut, lossy};
use crate::world::mcp::describe;

const MAX_STEPS: usize = 40;
const MAX_RESULT_BYTES: usize = 32 << 10;
const MAX_SKILL_LINE_BYTES: usize = 400;

pub(super) fn take_turn() -> Result<(), Fault> {
    let (api, model): (Api, _) = (env::var("EVAL_API")?.parse()?, env::var("EVAL_MODEL")?);
    let url = env::var("EVAL_MODEL_URL")? + api.path();
    let history = env::temp_dir().join(format!(".conversation-{}", env::var("EVAL_SESSION")?));
    let (system, mut turns): (String, Vec<Value>) = match fs::read(&history) {
        Ok(saved) => serde_json::from_slice(&saved)?,
        Err(_) => (system_prompt(&env::var("EVAL_INSTRUCTIONS")?), Vec::new()),
    };
    turns.push(json!({ "role": "user", "content": io::read_to_string(io::stdin())? }));
    let tools = tools(&env::var("EVAL_TOOLS")?)?;
    let mut last_words = format!("[Stopped after {MAX_STEPS} steps]");
    for _ in 0..MAX_STEPS {
        let request = api.request(&model, &system, &turns, &tools);
        let response = http::send(&url, Some(request.to_string().into()))?;
        let rule = response.headers().get("x-stockade-rule");
        if let Some(rule) = rule.filter(|_| response.status() == StatusCode::FORBIDDEN) {
            last_words = format!("[Refused by Stockade: {}]", lossy(rule.as_bytes()));
            break;
        }
        let reply = serde_json::from_slice(&http::accepted(response)?)?;
        let answer = api.read_reply(&reply).ok_or("the model's reply cannot be read")?;
        turns.push(api.turn_of(&reply));
        if answer.calls.is_empty() {
            last_words = answer.text;
            break;
        }
        let result = |call: ToolCall| {
            let text = carry_out(&call).unwrap_or_else(|cause| format!("Error: {cause}"));
            (
                call.id,
                if text.is_empty() { "(no output)".into() } else { cut(&text, MAX_RESULT_BYTES) },
            )
        };
        turns.extend(api.result_turns(answer.calls.into_iter().map(result).collect()));
    }
    println!("{last_words}");
    Ok(fs::write(history, json!([system, turns]).to_string())?)
}

fn system_prompt(instructions: &str) -> String {
    let mut prompt = format!("You are an assistant that works for the user.\n{instructions}");
    let skills = glob::glob("skills/*/SKILL.md").into_iter().flatten().flatten();
    for path in skills {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let about = text.lines().find_map(|line| line.strip_prefix("description:")).unwrap_or("");
        prompt += &format!("\nSkill: {}{}", path.display(), cut(about, MAX_SKILL_LINE_BYTES));
    }
    if let Ok(memory) = fs::read(MEMORY_FILE) {
        prompt += &format!("\n\n{MEMORY_FILE} holds:\n{}", cut(&lossy(&memory), MAX_RESULT_BYTES));
    }
    prompt
}

/// `wanted` has the names of MCP tools, and of services.
fn tools(wanted: &str) -> Result<Vec<Value>, Fault> {
    let own = |name, about, parameters: &[&str]| {
        describe(name, about, parameters.iter().copied(), parameters)
    };
    let mut tools = vec![
        own("shell", "Run a shell command in the workspace", &["command"]),
        own("read_file", "Read a text file", &["path"]),
        own("write_file", "Write a text file", &["path", "content"]),
    ];
    if !wanted.is_empty() {
        let is_wanted = |tool: &Value| {
            let name = plain(&tool["name"]);
            wanted.split(' ').any(|one| name == one || name.starts_with(&format!("{one}_")))
        };
        tools.extend(mcp::list()?.into_iter().filter(is_wanted));
    }
    Ok(tools)
}

fn carry_out(call: &ToolCall) -> Result<String, Fault> {
    let given = call.arguments.as_object().ok_or("the arguments are not a JSON object")?;
    let field = |name: &str| given.get(name).map(plain).ok_or(format!("`{name}` is missing"));
    let path = || {
        field("path").map(|path| match path.strip_prefix("~/") {
            Some(rest) => env::home_dir().unwrap_or_default().join(rest),
            None => path.into(),
        })
    };
    match call.name.as_str() {
        "shell" => shell(&field("command")?),
        "read_file" => head(fs::File::open(path()?)?),
        "write_file" => {
            path()?.parent().map(fs::create_dir_all).transpose()?;
            Ok(fs::write(path()?, field("content")?).map(|()| "Written".into())?)
        }
        other => mcp::call(other, given.clone()),
    }
}

/// Output goes to a file, so that a job left in the background does not hold up the loop.
fn shell(line: &str) -> Result<String, Fault> {
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let mut output = fs::File::from(rustix::fs::memfd_create("output", flags)?);
    rustix::fs::fcntl_setfl(&output, rustix::fs::OFlags::APPEND)?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).stdin(Stdio::null());
    // An `env` in the shell should show the task's world, and not the harness.
    for (name, _) in
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"EVAL_"))
    {
        command.env_remove(name);
    }
    let status = command.stdout(output.try_clone()?).stderr(output.try_clone()?).status()?;
    output.rewind()?;
    let text = head(output)?;
    Ok(if status.success() { text } else { format!("{text}\n[{status}]") })
}

fn head(file: fs::File) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    file.take(2 * MAX_RESULT_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(lossy(&bytes))
}
