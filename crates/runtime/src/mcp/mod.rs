//! Runs a stdio MCP server in a sandbox, for a client on this process's standard streams.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod lines;
mod relay;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use relay::Relay;
use ring::digest::{Context, SHA256};
use similar::TextDiff;
use stockade_gateway::McpFilter;
use stockade_policy::{Flags, McpFlags, McpPolicy};
use stockade_sandbox::agent::{Process, Streams};
use stockade_sandbox::host_image::{choose_workspace, user_home};
use stockade_store::pins::{Definition, PinFile};
use stockade_store::{Event, Home, Kind, Verdict, escape};
use tempfile::TempDir;

use crate::policy_files::{self, LoadedPolicy, PolicyFile};
use crate::supervisor::checked_command;
use crate::{Launch, Run, RuntimeError};

/// Of the program's name, and of the command's digest, in the name that is made for a server.
const PROGRAM_CHARACTERS: usize = 32;
const DIGEST_BYTES: usize = 4;

pub struct McpLaunch<'a> {
    pub home: &'a Home,
    /// A `stockade.toml` in the folder is for the agent, so it is never picked up.
    pub policy_file: Option<&'a Path>,
    pub flags: Flags,
    pub mcp_flags: McpFlags,
    pub command: &'a [OsString],
    pub current_folder: &'a Path,
}

/// A server that is yet to be started. Keep it until its run is finished.
pub struct McpServer {
    policy: McpPolicy,
    pins: PinFile,
    _empty_workspace: Option<TempDir>,
}

impl McpLaunch<'_> {
    /// Call it from a thread that outlives the sandbox.
    pub fn start(mut self) -> Result<(Run, McpServer), RuntimeError> {
        let file = self.policy_file.map(|path| PolicyFile::read(&self.current_folder.join(path)));
        let file = file.transpose().map_err(RuntimeError::part)?;
        let asked = self.compile(file.as_ref())?.policy.sandbox;
        // The client chose the folder, and nobody is there to review what is written to it.
        if asked.workspace_mode.is_none() {
            self.flags.workspace_mode = Some("readonly".into());
        }
        let is_unfit = asked.workspace.is_none()
            && choose_workspace(None, self.current_folder, &user_home()).is_err();
        let empty = is_unfit.then(|| TempDir::with_prefix("stockade-mcp-")).transpose();
        let empty = empty.map_err(RuntimeError::io("make an empty workspace"))?;
        if let Some(folder) = &empty {
            self.flags.workspace = Some(folder.path().into());
        }

        let mut loaded = self.compile(file.as_ref())?;
        // That folder goes with the run, so a learned policy must not name it.
        loaded.source.flags.workspace.take_if(|_| is_unfit);
        let policy = loaded.policy.mcp.take().unwrap_or_default().with_flags(&self.mcp_flags);
        let policy = policy.map_err(RuntimeError::part)?;
        let name = policy.server.clone().unwrap_or_else(|| name_for(self.command));
        let pins = PinFile::new(self.home, &name);
        pins.read()?;
        let Self { home, command, current_folder, .. } = self;
        let host_variable = &|name: &str| std::env::var_os(name);
        let mut run =
            Launch { home, policy: loaded, command, current_folder, host_variable }.start()?;
        run.warnings.extend(is_unfit.then(|| {
            format!("{} is not shared, so the server starts in an empty folder; name one with --workspace", current_folder.display())
        }));
        Ok((run, McpServer { policy, pins, _empty_workspace: empty }))
    }

    fn compile(&self, file: Option<&PolicyFile>) -> Result<LoadedPolicy, RuntimeError> {
        policy_files::compile(self.home, file, &self.flags, self.current_folder)
            .map_err(RuntimeError::part)
    }
}

impl McpServer {
    /// The process is returned without its streams, which the relay has.
    pub fn start(
        &self,
        run: &Run,
        command: Vec<OsString>,
    ) -> Result<(Process, Relay), RuntimeError> {
        let supervisor = &run.supervisor;
        let shown = supervisor.command_mask.apply(checked_command(&command, &supervisor.secrets)?);
        self.pins.update(|pins| pins.command = shown)?;
        let event = Event::new(Kind::Mcp, Verdict::Allow, "mcp.start")
            .detail("server", self.pins.server())
            .detail("policy", serde_json::json!(self.policy));
        supervisor.audit.note(event);
        let filter = McpFilter::new(&supervisor.gateway, self.policy.clone(), self.pins.clone());
        let mut process = run.start(command, Streams::PIPES)?;
        let relay = Relay::start(run, filter, &mut process);
        Ok((process, relay.map_err(RuntimeError::io("relay the server's messages"))?))
    }
}

/// A unified diff of one item against its pin, escaped for a terminal.
pub fn describe_change(item: &str, pinned: Option<&Definition>, seen: &Definition) -> String {
    let (before, after) =
        (pinned.map_or(String::new(), |at| format!("{}\n", at.text)), format!("{}\n", seen.text));
    let diff = TextDiff::from_lines(&before, &after).unified_diff().to_string();
    let diff = if diff.is_empty() { "(only a masked secret differs)" } else { &diff };
    let heading = format!("{item} {}", if pinned.is_some() { "changed" } else { "is new" });
    Vec::from_iter([&*heading].into_iter().chain(diff.lines()).map(escape)).join("\n")
}

/// Under any other command, an `[mcp]` table would be a setting that is ignored.
pub(crate) fn refuse_table(policy: &stockade_policy::Policy) -> Result<(), RuntimeError> {
    policy.mcp.as_ref().map_or(Ok(()), |_| {
        Err(RuntimeError::refused(
            "the policy has an [mcp] table, which only `stockade mcp` enforces",
            "Move it to a policy of its own, for `stockade mcp --policy FILE -- SERVER`.",
        ))
    })
}

/// What the server calls itself is no use here, since it could change that too.
fn name_for(command: &[OsString]) -> String {
    let mut digest = Context::new(&SHA256);
    command.iter().for_each(|word| digest.update(&[word.as_bytes(), b"\0"].concat()));
    let program = command.first().and_then(|word| Path::new(word).file_name()).unwrap_or_default();
    let program = program.to_string_lossy();
    let plain = program.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
    let plain: String = plain.take(PROGRAM_CHARACTERS).collect();
    let name = format!("{plain}-{}", hex::encode(&digest.finish().as_ref()[..DIGEST_BYTES]));
    name.trim_start_matches(['-', '_']).into()
}
