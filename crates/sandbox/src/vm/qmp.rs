//! QEMU's monitor. A guest may have taken QEMU over, so its answers are bounded too.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::protocol::printable;
use crate::channel::send_all;

pub(super) const MAX_LINE_BYTES: u64 = 64 << 10;
/// Far more events than QEMU's own rate limits let pile up between two commands.
const MAX_LINES: usize = 1 << 20;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// Enough to copy a large guest's memory to a slow disk.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);
const STATUS_PAUSE: Duration = Duration::from_millis(1);
/// The name under which QEMU is given the descriptor to migrate over.
const CHANNEL: &str = "migration";
/// In bytes a second. The default is meant for a network.
const UNLIMITED_BANDWIDTH: u64 = 1 << 40;

pub(super) struct Monitor {
    socket: BufReader<UnixStream>,
    /// Commands whose answers have not been read.
    pending: usize,
    /// Whether the latest migration succeeded, once it has ended.
    migrated: Option<bool>,
    /// Whether the latest answer says that QEMU is still winding a migration up.
    is_winding_up: bool,
}

impl Monitor {
    /// Does not wait for QEMU.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_write_timeout(Some(COMMAND_TIMEOUT))?;
        let socket = BufReader::new(socket);
        let mut monitor = Self { socket, pending: 0, migrated: None, is_winding_up: false };
        monitor.post("qmp_capabilities", json!({})).map(|()| monitor)
    }

    pub fn run(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.post(command, arguments)?;
        self.read_until(COMMAND_TIMEOUT, |monitor| monitor.pending == 0)
    }

    /// QEMU announces the end of a save before it has wound that up, and refuses `cont` meanwhile.
    pub fn resume(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + COMMAND_TIMEOUT;
        loop {
            self.run("query-status", json!({}))?;
            if !self.is_winding_up || Instant::now() >= deadline {
                return self.run("cont", json!({}));
            }
            std::thread::sleep(STATUS_PAUSE);
        }
    }

    /// With `state_only`, memory that is shared with a file is left out.
    pub fn plan_migration(&mut self, state_only: bool) -> io::Result<()> {
        self.migrated = None;
        let capabilities = [("events", true), ("x-ignore-shared", state_only)]
            .map(|(name, state)| json!({ "capability": name, "state": state }));
        self.post("migrate-set-capabilities", json!({ "capabilities": capabilities }))
    }

    pub fn load_file(&mut self, path: &str) -> io::Result<()> {
        self.post("migrate-incoming", json!({ "uri": format!("file:{path}") }))
    }

    pub fn load_from(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.give(socket)?;
        self.run("migrate-incoming", json!({ "uri": format!("fd:{CHANNEL}") }))
    }

    pub fn save_to(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.give(socket)?;
        self.post("migrate-set-parameters", json!({ "max-bandwidth": UNLIMITED_BANDWIDTH }))?;
        self.run("migrate", json!({ "uri": format!("fd:{CHANNEL}") }))
    }

    pub fn await_migration(&mut self) -> io::Result<()> {
        self.read_until(MIGRATION_TIMEOUT, |this| this.pending == 0 && this.migrated.is_some())?;
        match self.migrated {
            Some(true) => Ok(()),
            _ => Err(io::Error::other("QEMU could not move the VM's state")),
        }
    }

    fn give(&mut self, fd: BorrowedFd<'_>) -> io::Result<()> {
        // QEMU takes the descriptor that came last, so no other command may be on its way.
        self.read_until(COMMAND_TIMEOUT, |monitor| monitor.pending == 0)?;
        let command = json!({ "execute": "getfd", "arguments": { "fdname": CHANNEL } });
        send_all(self.socket.get_ref(), command.to_string().as_bytes(), &[fd])?;
        self.pending += 1;
        self.read_until(COMMAND_TIMEOUT, |monitor| monitor.pending == 0)
    }

    /// A failure is reported by the next call that waits.
    fn post(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        let command = json!({ "execute": command, "arguments": arguments }).to_string();
        self.pending += 1;
        self.socket.get_ref().write_all(command.as_bytes())
    }

    fn read_until(&mut self, timeout: Duration, done: impl Fn(&Self) -> bool) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        for _ in 0..MAX_LINES {
            if done(self) {
                return Ok(());
            }
            let message = self.next_message(deadline)?;
            if message["event"] == "MIGRATION" {
                match message["data"]["status"].as_str() {
                    Some("completed") => self.migrated = Some(true),
                    Some("failed" | "cancelled") => self.migrated = Some(false),
                    _ => {}
                }
            } else if message.get("return").or(message.get("error")).is_some() {
                self.pending = self.pending.saturating_sub(1);
                self.is_winding_up = message["return"]["status"] == "finish-migrate";
            }
            if let Some(complaint) = message["error"]["desc"].as_str() {
                return Err(io::Error::other(format!("QEMU says: {}", printable(complaint))));
            }
        }
        Err(io::Error::other("QEMU's monitor says too much"))
    }

    fn next_message(&mut self, deadline: Instant) -> io::Result<Value> {
        let silent = || io::Error::new(io::ErrorKind::TimedOut, "QEMU did not answer");
        let left = deadline.saturating_duration_since(Instant::now());
        self.socket.get_ref().set_read_timeout(Some(left)).map_err(|_| silent())?;
        let mut line = Vec::new();
        match (&mut self.socket).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => serde_json::from_slice(&line)
                .map_err(|_| io::Error::other("QEMU's monitor sent something other than JSON")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(silent()),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A scripted QEMU that winds a save up over three commands. Returns whether its CPUs run.
    fn winding_up(socket: &UnixStream) -> bool {
        let commands = serde_json::Deserializer::from_reader(socket).into_iter::<Value>();
        let mut is_running = false;
        for (index, command) in commands.map_while(Result::ok).enumerate() {
            let answer = match (command["execute"].as_str().unwrap(), index < 3) {
                ("query-status", true) => json!({ "return": { "status": "finish-migrate" } }),
                ("query-status", false) => json!({ "return": { "status": "postmigrate" } }),
                ("cont", true) => json!({ "error": { "desc": "not finalized" } }),
                (name, _) => {
                    is_running |= name == "cont";
                    json!({ "return": {} })
                }
            };
            writeln!(&mut { socket }, "{answer}").unwrap();
        }
        is_running
    }

    #[test]
    fn a_saved_guest_is_continued_once_qemu_has_wound_the_save_up() {
        let outcome_of = |act: fn(&mut Monitor) -> io::Result<()>| {
            let (near, far) = UnixStream::pair().unwrap();
            let qemu = std::thread::spawn(move || winding_up(&far));
            let outcome = act(&mut Monitor::new(near).unwrap());
            (outcome.map_err(|error| error.to_string()), qemu.join().unwrap())
        };
        assert_eq!(outcome_of(Monitor::resume), (Ok(()), true));
        let at_once = outcome_of(|monitor| monitor.run("cont", json!({})));
        assert_eq!(at_once, (Err("QEMU says: not finalized".into()), false));
    }
}
