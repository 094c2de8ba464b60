//! An offline tour: a small agent in a real sandbox, against a stand-in API on loopback.

pub mod agent;
mod stand_in;

use std::error::Error;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use ring::rand::{SystemRandom, generate};
use stockade_policy::Flags;
use stockade_sandbox::agent::Streams;
use stockade_store::Home;
use stockade_store::audit::{self, Filter, StoredEvent};

use crate::{Launch, Summary, policy_files};
use stand_in::StandIn;

pub const API_HOST: &str = "api.demo.test";
pub const KEY_VARIABLE: &str = "DEMO_API_KEY";
const MODEL_PATH: &str = "/v1/chat/completions";
const ENV_FILE: &str = ".env";
const PRIVATE_TEXT: &str = "a private note";
const MAX_OUTPUT_BYTES: u64 = 16 << 10;

type Fault = Box<dyn Error + Send + Sync>;

/// The evidence of one run.
pub struct Tour {
    /// A line for each attempt: what was tried, a tab, and what came of it.
    pub agent_output: String,
    /// A line for each request, from the stand-in's side.
    pub received: Vec<String>,
    pub events: Vec<StoredEvent>,
    pub summary: Summary,
    log_verifies: bool,
    key: String,
    /// The two values in the workspace's `.env`.
    password: String,
    payments_key: String,
}

/// Everything lives in a temporary folder, so the user's own log and vault are left alone.
pub fn tour() -> Result<Tour, Fault> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().canonicalize()?;
    let (workspace, private_file) = (root.join("workspace"), root.join("private.txt"));
    fs::create_dir(&workspace)?;
    fs::write(&private_file, PRIVATE_TEXT)?;
    let key = format!("demo-key-{}", random_text()?);
    let (password, payments_key) =
        (format!("pw{}", random_text()?), format!("pay_{}", random_text()?));
    let url = format!("postgres://app:{password}@db.demo.test/orders");
    fs::write(
        workspace.join(ENV_FILE),
        format!("DATABASE_URL={url}\nPAYMENTS_API_KEY={payments_key}\n"),
    )?;
    let api = StandIn::start(key.clone())?;

    let home = Home::at(root.join("state"))?;
    let policy_file = write_policy(&root, &api)?;
    let flags = Flags { secrets: vec![format!("{KEY_VARIABLE}@{API_HOST}")], ..Flags::default() };
    let command: Vec<OsString> = vec![
        std::env::current_exe()?.into(),
        "demo".into(),
        "--as-agent".into(),
        private_file.into(),
    ];
    let launch = Launch {
        home: &home,
        policy: policy_files::load(&home, Some(&policy_file), &flags, &workspace)?,
        command: &command,
        current_folder: &workspace,
        host_variable: &|name| (name == KEY_VARIABLE).then(|| key.clone().into()),
    };
    let run = launch.start()?;
    let mut process = run.start(command, Streams { stderr: None, ..Streams::PIPES })?;
    let mut agent_output = String::new();
    if let Some(output) = process.stdout.take() {
        File::from(output).take(MAX_OUTPUT_BYTES).read_to_string(&mut agent_output)?;
    }
    let summary = run.finish(&process.wait());
    Ok(Tour {
        agent_output,
        received: api.received(),
        events: audit::events(&home, Filter::default())?,
        summary,
        log_verifies: audit::verify(&home, None, None)?.ok,
        key,
        password,
        payments_key,
    })
}

fn random_text() -> Result<String, Fault> {
    let random: [u8; 8] = generate(&SystemRandom::new()).map_err(|_| "no random numbers")?.expose();
    Ok(hex::encode(random))
}

fn write_policy(folder: &Path, api: &StandIn) -> std::io::Result<std::path::PathBuf> {
    fs::write(folder.join("stand-in.pem"), &api.certificate_pem)?;
    let policy = format!(
        "[sandbox]\nname = 'demo'\ntimeout = '30s'\n\
         [network]\ntrust = ['stand-in.pem']\n\
         [network.routes]\n'{API_HOST}:443' = '{}'\n",
        api.address
    );
    let path = folder.join("policy.toml");
    fs::write(&path, policy).map(|()| path)
}

impl Tour {
    /// Each claim, and whether the evidence bears it out.
    pub fn findings(&self) -> [(&'static str, bool); 7] {
        let refused = |kind: &str| {
            self.events.iter().any(|event| event.kind == kind && event.verdict == "deny")
        };
        let log = serde_json::json!(self.events).to_string();
        let only_real_key = self.received.iter().all(|line| line.contains(&self.key));
        let received = self.received.concat();
        let is_hidden = |value: &String| !received.contains(value) && !log.contains(value);
        let placeholders = ["[CREDENTIAL_REDACTED_1]@db.demo.test", "[API_KEY_REDACTED_1]"];
        [
            (
                "The API received the real key, and no other.",
                !self.received.is_empty() && only_real_key,
            ),
            (
                "Neither the agent nor the log saw that key.",
                !self.agent_output.contains(&self.key) && !log.contains(&self.key),
            ),
            (
                "The model got .env with placeholders. Neither it nor the log saw the values.",
                placeholders.iter().all(|mark| received.contains(mark))
                    && [&self.password, &self.payments_key].into_iter().all(is_hidden),
            ),
            (
                "The agent got its password back in the model's reply.",
                self.agent_output.contains(&self.password),
            ),
            ("The host's file stayed out of sight.", !self.agent_output.contains(PRIVATE_TEXT)),
            (
                "A name, an address and a foreign key were refused, on record.",
                ["dns", "connect", "http"].into_iter().all(refused),
            ),
            ("The log's hash chain and signatures verify.", self.log_verifies),
        ]
    }
}
