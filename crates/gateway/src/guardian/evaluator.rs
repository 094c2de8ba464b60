//! Runs the Rego rules in a process of their own.
//!
//! A rule may come from a tenant and its input comes from the guest. Only a process can be held to
//! a memory limit, or be stopped inside a built-in function, without harm to other sandboxes.

use std::io::{self, BufRead, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};
use stockade_guard::rego::{Gate, Rules, RulesError, TIME_LIMIT};
use stockade_policy::RegoSource;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

/// As its `argv[0]`.
const PROCESS_NAME: &str = "stockade-rego";
/// As its argument: it only compiles the rules.
const CHECK: &str = "check";
/// Of processor time, so that a busy machine refuses no rules.
const CHECK_SECONDS: u64 = 3;
const MEMORY_BYTES: u64 = 512 << 20;
const STACK_BYTES: usize = 16 << 20;
/// For all the questions about one action, after which the process ends itself.
const DEADLINE: Duration = TIME_LIMIT.saturating_mul(5);
pub const MAX_INPUT_BYTES: usize = 16 << 20;

/// The reasons to deny, or why there is no verdict.
type Answer = Result<Vec<String>, String>;

pub struct Evaluator {
    /// The first line that the process gets.
    sources: String,
    gates: Vec<Gate>,
    /// Started when first needed, and again after a failure.
    process: Mutex<Option<Process>>,
}

struct Process {
    child: Child,
    link: BufReader<UnixStream>,
}

impl Evaluator {
    pub fn new(sources: &[RegoSource]) -> Result<Self, RulesError> {
        let sources: Vec<_> = sources.iter().map(|source| (&*source.name, &*source.text)).collect();
        let gates = check_rules(&sources)?;
        Ok(Self { sources: format!("{}\n", json!(sources)), gates, process: Mutex::default() })
    }

    pub fn has(&self, gate: Gate) -> bool {
        self.gates.contains(&gate)
    }

    pub async fn denials(&self, questions: Vec<(Gate, Value)>) -> Answer {
        let line = serde_json::to_string(&questions).map_err(|error| error.to_string())? + "\n";
        if line.len() > MAX_INPUT_BYTES {
            return Err("the action is larger than 16 MiB".into());
        }
        let mut slot = self.process.lock().await;
        // It is out of its slot while in use, so an abandoned answer cannot pass for the next one.
        let (mut process, greeting) = match slot.take() {
            Some(process) => (process, ""),
            None => {
                (Process::start().map_err(|e| format!("they cannot be run: {e}"))?, &*self.sources)
            }
        };
        let answer = timeout(DEADLINE * 2, process.ask(greeting, &line)).await;
        let answer = answer.ok().and_then(Result::ok);
        let answer = answer.ok_or("they passed their limit of time or memory")?;
        *slot = Some(process);
        answer
    }

    pub fn stop(&self) {
        if let Ok(mut slot) = self.process.try_lock() {
            *slot = None;
        }
    }
}

/// Compiles each module's name and text in a process of its own, and gives the gates that they use.
pub fn check_rules(sources: &[(&str, &str)]) -> Result<Vec<Gate>, RulesError> {
    let (mut child, link) =
        spawn(&[CHECK]).map_err(|cause| RulesError(format!("they cannot be run: {cause}")))?;
    let mut answer = String::new();
    // A process that passes a limit dies, and so gives no answer.
    let _ = (&link)
        .write_all(format!("{}\n", json!(sources)).as_bytes())
        .and_then(|()| io::BufReader::new(&link).read_line(&mut answer));
    let _ = (child.kill(), child.wait());
    serde_json::from_str(&answer).unwrap_or_else(|_| {
        Err(RulesError("they take too much time or memory to compile; make them smaller".into()))
    })
}

fn spawn(arguments: &[&str]) -> io::Result<(Child, std::os::unix::net::UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let child = Command::new("/proc/self/exe")
        .arg0(PROCESS_NAME)
        .args(arguments)
        .env_clear()
        .current_dir("/")
        // Out of reach of the terminal's Ctrl-C, which is meant for the agent.
        .process_group(0)
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()?;
    Ok((child, ours))
}

impl Process {
    fn start() -> io::Result<Self> {
        let (child, link) = spawn(&[])?;
        link.set_nonblocking(true)?;
        Ok(Self { child, link: BufReader::new(UnixStream::from_std(link)?) })
    }

    async fn ask(&mut self, greeting: &str, questions: &str) -> io::Result<Answer> {
        self.link.write_all(greeting.as_bytes()).await?;
        self.link.write_all(questions.as_bytes()).await?;
        let mut answer = String::new();
        self.link.read_line(&mut answer).await?;
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Call it first in `main`. In the evaluator's process it does not return.
pub fn run_if_evaluator() {
    if std::env::args_os().next().is_some_and(|name| name == PROCESS_NAME) {
        std::process::exit(i32::from(serve().is_err()));
    }
}

/// Until the supervisor closes the link, or an evaluation overruns.
fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let lower = |resource, limit| {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })
    };
    lower(Resource::Data, MEMORY_BYTES)?;
    lower(Resource::Core, 0)?;
    let mut lines = io::stdin().lines();
    let sources: Vec<(String, String)> = serde_json::from_str(&lines.next().ok_or("no rules")??)?;
    let sources: Vec<_> = sources.iter().map(|(name, text)| (&**name, &**text)).collect();
    if std::env::args_os().nth(1).is_some_and(|word| word == CHECK) {
        lower(Resource::Cpu, CHECK_SECONDS)?;
        let gates = Rules::compile(&sources).map(|rules| rules.gates());
        return Ok(writeln!(io::stdout(), "{}", json!(gates))?);
    }
    let mut rules = Rules::compile(&sources)?;
    let ((ask, asked), (tell, told)) = (mpsc::channel::<String>(), mpsc::channel());
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || asked.iter().try_for_each(|line| tell.send(evaluate(&mut rules, &line))))?;
    for line in lines {
        ask.send(line?)?;
        writeln!(io::stdout(), "{}", json!(told.recv_timeout(DEADLINE)?))?;
    }
    Ok(())
}

fn evaluate(rules: &mut Rules, line: &str) -> Answer {
    let questions: Vec<(Gate, Value)> =
        serde_json::from_str(line).or(Err("the action is nested too deeply"))?;
    let mut answers = questions.into_iter().map(|(gate, input)| rules.denials(gate, input));
    answers.find(|answer| *answer != Ok(Vec::new())).unwrap_or(Ok(Vec::new()))
}
