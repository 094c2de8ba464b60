//! Clears what killed supervisors left, without waiting for the next launch to do it.

use stockade_sandbox::WorkFolder;
use stockade_store::{Event, Home, Kind, Verdict, audit};

use crate::{RuntimeError, control};

/// Whatever belongs to a live sandbox is left alone.
pub fn clear_leftovers(home: &Home) -> Result<(), RuntimeError> {
    // Beginning a chain signs the ends of those that crashed.
    audit::record_operator_action(home, Event::new(Kind::Sandbox, Verdict::Allow, "server.start"))?;
    control::sweep(home, &home.run_dir()?);
    stockade_sandbox::limits::clear_leftovers();
    drop(WorkFolder::abandoned(&home.state_dir().join("layers"), ""));
    Ok(())
}
