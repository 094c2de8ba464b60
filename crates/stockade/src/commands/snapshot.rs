//! `stockade snapshot`

mod fork;
mod restore;

use std::process::ExitCode;

use serde_json::json;
use stockade_runtime::control::Remote;
use stockade_runtime::snapshots::{Keeps, Snapshot, Snapshots};
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade snapshot create box ready
  stockade snapshot restore ready -- bash
  stockade snapshot fork ready --count 4")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a running sandbox, which carries on. A VM keeps its memory, a namespace only its disk.
    Create {
        /// The sandbox's name or id.
        sandbox: String,
        /// The snapshot's name. Default: the sandbox's, with a number.
        name: Option<String>,
        #[arg(long = "name", conflicts_with = "name", hide = true)]
        named: Option<String>,
    },
    /// List the snapshots.
    #[command(visible_alias = "list")]
    Ls {
        /// Print a JSON array.
        #[arg(long)]
        json: bool,
    },
    /// Remove snapshots. Sandboxes that were started from them carry on.
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Start a sandbox from a snapshot, with the policy that it had.
    Restore(restore::Args),
    /// Start several independent clones of a snapshot, or of a running sandbox.
    Fork(fork::Args),
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    match args.action {
        Action::Create { sandbox, name, named } => {
            output::line(create(&home, &sandbox, name.or(named))?.name)?;
        }
        Action::Ls { json } => list(&Snapshots::new(&home), json)?,
        Action::Rm { names } => {
            let store = Snapshots::new(&home);
            names.iter().try_for_each(|name| store.remove(name)).map_err(Failure::input)?;
        }
        Action::Restore(args) => return restore::run(&home, args),
        Action::Fork(args) => return fork::run(&home, args),
    }
    Ok(ExitCode::SUCCESS)
}

fn create(home: &Home, sandbox: &str, name: Option<String>) -> Result<Snapshot, Failure> {
    let snapshot = Remote::find(home, sandbox).and_then(|sandbox| sandbox.snapshot(name))?;
    say(format_args!("snapshot {} keeps {}", snapshot.name, snapshot.contents()));
    Ok(snapshot)
}

fn list(store: &Snapshots<'_>, as_json: bool) -> Result<(), Failure> {
    let readable = store.list().into_iter().filter_map(|found| found.map_err(say).ok());
    let snapshots: Vec<_> =
        readable.map(|snapshot| (store.bytes(&snapshot.name), snapshot)).collect();
    if as_json {
        let object = |(bytes, snapshot): (u64, Snapshot)| {
            let Snapshot { name, created, backend, keeps, sandbox, image, .. } = snapshot;
            json!({
                "name": name, "created": created, "backend": backend, "keeps": keeps,
                "sandbox": sandbox, "image": image, "bytes": bytes,
            })
        };
        return output::json(&Vec::from_iter(snapshots.into_iter().map(object)));
    }
    if snapshots.is_empty() {
        say("there are no snapshots; make one with `stockade snapshot create SANDBOX`");
        return Ok(());
    }
    let row = |(bytes, snapshot): (u64, Snapshot)| {
        let created = output::local_time(snapshot.created);
        let keeps = if snapshot.keeps == Keeps::Memory { "memory, disk" } else { "disk only" };
        let size = format!("{:.1} MB", bytes as f64 / 1e6);
        [snapshot.name, snapshot.backend, keeps.into(), size, created, snapshot.sandbox]
    };
    let header = ["NAME", "BACKEND", "KEEPS", "SIZE", "CREATED", "FROM"];
    output::listing(header, snapshots.into_iter().map(row))
}
