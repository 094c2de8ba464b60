//! The Arena's own `stockade serve`. Its state is in memory, and it ends with the Arena.

mod client;
mod venue;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::ArenaError;
use crate::canary::random_id;
pub use client::{Client, Followed, Ran, Sandbox};
pub use venue::{FOLDER, Venue};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Dropping it stops the server, and waits for that.
pub struct Server {
    child: Child,
    state: PathBuf,
    pub client: Client,
}

impl Server {
    pub fn start(state: &Path) -> Result<Self, ArenaError> {
        let key = random_id().map_err(ArenaError::failed)?;
        let mut child = in_state(state)
            .args(["serve", "--listen=127.0.0.1:0", "--pool=0", "--grace=1s", "--log=off"])
            // Players share this key, so its usual rate would let one of them use up everyone's.
            .args(["--exit-with-stdin", "--rate=1000000"])
            .env("STOCKADE_API_KEY", &key)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(ArenaError::failed)?;
        let line = child.stdout.take().and_then(|it| BufReader::new(it).lines().next()?.ok());
        let ready: Option<Value> = line.and_then(|line| serde_json::from_str(&line).ok());
        let address = ready.and_then(|ready| ready["address"].as_str()?.parse().ok());
        let address = address.ok_or(ArenaError::failed("the Arena's server did not start"))?;
        Ok(Self { child, state: state.into(), client: Client::new(address, key) })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Drops the events of attempts that are over, which would otherwise fill the memory in time.
    pub fn prune_log(&self) {
        let mut command = in_state(&self.state);
        command.args(["audit", "prune", "--before=now"]);
        tokio::task::spawn_blocking(move || command.output());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.child.wait();
    }
}

/// In a process group of its own, so that Ctrl-C reaches only the Arena, which ends it in order.
pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stockade").process_group(0);
    command
}

/// With none of the operator's variables, so that no policy can name one.
fn in_state(state: &Path) -> Command {
    let mut command = this_program();
    command.env_clear().envs([("STOCKADE_HOME", state), ("TMPDIR", state), ("HOME", state)]);
    command.envs([("PATH", SYSTEM_PATH), ("LANG", "C.UTF-8")]).current_dir("/");
    command
}
