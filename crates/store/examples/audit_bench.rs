//! Measures the audit log alone: `audit_bench FOLDER [EVENTS]`, where FOLDER does not exist yet.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stockade_store::audit::{self, Filter, Reader};
use stockade_store::{AuditError, Chain, Event, Home, Kind, NewSandbox, Verdict};

type Outcome = Result<(), Box<dyn Error>>;

const SHORT_RUNS: usize = 300;
const TASKS: usize = 16;
const EVENTS_PER_SANDBOX: usize = 100_000;

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [_, "nothing"] => Ok(()),
        [folder, "short-run"] => short_run(&Home::at(folder)?),
        [folder] if !Path::new(folder).exists() => measure(folder, 1_000_000),
        [folder, events] if !Path::new(folder).exists() => measure(folder, events.parse()?),
        _ => Err("usage: audit_bench NEW_FOLDER [EVENTS]".into()),
    }
}

fn measure(folder: &str, events: usize) -> Outcome {
    let home = Home::at(folder)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let sandboxes = events.div_ceil(EVENTS_PER_SANDBOX);
    let started = Instant::now();
    for _ in 0..sandboxes {
        runtime.block_on(busy_run(&home))?;
    }
    let rate = (sandboxes * EVENTS_PER_SANDBOX) as f64 / started.elapsed().as_secs_f64();
    println!("record, {TASKS} tasks: {rate:.0} events/s");

    let since = Some(Timestamp::now());
    time_processes(folder)?;
    let all = Filter::default;
    time_query(&home, "--since", Filter { since, ..all() })?;
    time_query(&home, "--sandbox", Filter { sandbox: Some("short".to_owned()), ..all() })?;
    time_query(&home, "--verdict", Filter { verdict: Some(Verdict::Deny), ..all() })?;
    time_query(&home, "--kind", Filter { kind: Some(Kind::Dns), ..all() })?;
    let started = Instant::now();
    let ok = audit::verify(&home, None, None)?.ok;
    println!("verify: {ok} in {:.1?}", started.elapsed());
    Ok(())
}

fn request() -> Event {
    let event = Event::new(Kind::Http, Verdict::Allow, "network.allow");
    event.host("api.example.test").port(443).method("POST").path("/v1/chat/completions")
}

fn exit() -> Event {
    Event::new(Kind::Sandbox, Verdict::Allow, "exit")
}

async fn busy_run(home: &Home) -> Outcome {
    let chain = Chain::begin(home, NewSandbox::default())?;
    let mut tasks = tokio::task::JoinSet::new();
    for chain in vec![chain.clone(); TASKS] {
        tasks.spawn(async move {
            for _ in 0..EVENTS_PER_SANDBOX / TASKS {
                chain.record(request()).await?;
            }
            Ok::<(), AuditError>(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<(), _>>()?;
    chain.seal(exit())?;
    Ok(())
}

fn short_run(home: &Home) -> Outcome {
    let chain =
        Chain::begin(home, NewSandbox { name: Some("short".to_owned()), ..NewSandbox::default() })?;
    chain.record_blocking(request())?;
    chain.record_blocking(request())?;
    chain.record_blocking(Event::new(Kind::Dns, Verdict::Deny, "default"))?;
    chain.seal(exit())?;
    Ok(())
}

fn time_processes(folder: &str) -> Outcome {
    for mode in ["nothing", "short-run"] {
        let mut times = Vec::new();
        for _ in 0..SHORT_RUNS {
            let started = Instant::now();
            if !Command::new(std::env::current_exe()?).args([folder, mode]).status()?.success() {
                return Err("a short run failed".into());
            }
            times.push(started.elapsed());
        }
        times.sort();
        let mean = times.iter().sum::<Duration>() / SHORT_RUNS as u32;
        println!("process, {mode}: median {:.2?}, mean {mean:.2?}", times[SHORT_RUNS / 2]);
    }
    Ok(())
}

fn time_query(home: &Home, label: &str, filter: Filter) -> Outcome {
    let started = Instant::now();
    let mut reader = Reader::new(home, filter)?;
    let mut found = 0;
    while let Some(page) = reader.next_page()? {
        found += page.len();
    }
    println!("query {label}: {found} events in {:.1?}", started.elapsed());
    Ok(())
}
