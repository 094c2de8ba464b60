//! An engagement's side of the control socket. A request applies to all of its agents.

use std::io;
use std::sync::Arc;

use stockade_sandbox::channel::Channel;
use stockade_store::Home;

use super::server::accept;
use super::{ControlSocket, Reply, Request, Status};
use crate::RuntimeError;
use crate::engagement::{Core, Phase};

impl ControlSocket {
    pub fn for_engagement(home: &Home, core: &Arc<Core>) -> Result<Self, RuntimeError> {
        let (socket, listener) = Self::bind(home, core.id())?;
        core.spawn(accept(listener, Arc::downgrade(core), answer));
        Ok(socket)
    }
}

fn answer(client: &Channel, request: Request, core: &Core) -> io::Result<()> {
    let outcome = match request {
        Request::Status => Ok(()),
        Request::Pause => core.pause(),
        Request::Resume => core.resume(),
        Request::Withdraw { hosts } => core.withdraw(&hosts),
        Request::Kill => {
            core.stop(Phase::Killed);
            Ok(())
        }
        _ => Err(RuntimeError::invalid(
            format!("{} is an engagement, and has no sandbox of its own", core.name()),
            "Name one of its agents, as `stockade ps` shows them.",
        )),
    };
    let engagement = Some(serde_json::json!(core.status()));
    let status = Status { paused: core.is_paused(), snapshot: None, engagement };
    let reply: Reply = outcome.map(|()| status).map_err(|error| error.to_string());
    client.send(&reply)
}
