//! `stockade doctor`: the sandbox's own checks, and those of the state folder.

use std::path::Path;

use stockade_gateway::UpstreamProxy;
pub use stockade_sandbox::probe::{Check, Health};
use stockade_store::{Home, sandboxes};

pub fn examine(home: &Home, current_folder: &Path) -> Vec<Check> {
    let mut checks = stockade_sandbox::probe::examine(current_folder);
    let state = home.run_dir().map_err(|error| error.to_string());
    let state = state.and_then(|_| sandboxes::list(home, false).map_err(|error| error.to_string()));
    checks.push(match state {
        Ok(_) => Check::good("state", home.state_dir().display()),
        Err(error) => Check::failed(
            "state",
            error,
            "Set STOCKADE_HOME to a folder on a local disk that you can write to.",
        ),
    });
    checks.extend(crate::vm_setup::examine(home));
    if let Err(error) = UpstreamProxy::from_env() {
        checks.push(Check::failed("proxy", error, "Correct or unset the proxy variable."));
    }
    checks
}
