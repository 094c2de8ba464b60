//! The namespace back end, behind the contract.

mod on_host;
mod on_image;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;

use stockade_policy::SandboxSettings;
use stockade_sandbox::agent::{Command, Process};
use stockade_sandbox::image::Image;
use stockade_sandbox::limits::EnforcedLimit;
use stockade_sandbox::namespace::{self, ImageRoot, Sandbox, Usage};
use stockade_store::{Event, Home};

use super::{Backend, Closing, Starting};
use crate::{RuntimeError, images};
use on_host::{HostFiles, OnHost};
use on_image::OnImage;

const NAME: &str = "namespace";
const SHARED_ROOT_WARNING: &str = "this is root in a user namespace with no spare uids, so outside the \
    sandbox the agent has root's uid, without its capabilities. Run Stockade as an ordinary user to avoid that.";

struct Running {
    // Fields drop in order: the processes go before their files.
    sandbox: Sandbox,
    files: Files,
}

enum Files {
    Host(HostFiles),
    Image(ImageRoot),
}

pub(super) fn begin(
    home: &Home,
    settings: &SandboxSettings,
) -> Result<Box<dyn Starting>, RuntimeError> {
    if settings.emulate {
        return Err(RuntimeError::refused(
            "--emulate is a setting of VMs, and this would be a namespace sandbox",
            "Add --isolation vm, or leave out --emulate.",
        ));
    }
    let limits = super::limits(settings);
    let Some(name) = super::named_image(settings) else {
        return Ok(Box::new(OnHost(namespace::Starting::new(limits)?)));
    };
    super::refuse_tools(settings)?;
    let image = images::store(home).open(name)?;
    Ok(Box::new(OnImage { starting: namespace::Starting::for_image(limits)?, image }))
}

fn identity_warnings(starting: &namespace::Starting) -> Vec<String> {
    starting.identity().shares_root().then(|| SHARED_ROOT_WARNING.into()).into_iter().collect()
}

impl Backend for Running {
    fn start(&self, command: Command) -> io::Result<Process> {
        self.sandbox.agent().start(command)
    }

    fn connect(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let server = self.sandbox.connect(address)?;
        server.set_nodelay(true)?;
        Ok(server.into())
    }

    fn freeze(&self) -> io::Result<()> {
        self.sandbox.freeze()
    }

    fn thaw(&self) -> io::Result<()> {
        self.sandbox.thaw()
    }

    fn kill(&self) {
        self.sandbox.kill();
    }

    fn end(&self) -> Closing {
        self.sandbox.end();
        Closing { memory_kills: self.sandbox.memory_kills(), ..Closing::default() }
    }

    fn limits(&self) -> Vec<EnforcedLimit> {
        self.sandbox.limits()
    }

    fn is_alive(&self) -> bool {
        self.sandbox.is_alive()
    }

    fn usage(&self) -> Usage {
        self.sandbox.usage()
    }

    fn disk_bytes(&self) -> u64 {
        self.sandbox.written_bytes()
    }

    fn namespaces(&self) -> Option<&Sandbox> {
        Some(&self.sandbox)
    }

    fn has_several_users(&self) -> bool {
        matches!(&self.files, Files::Image(root) if root.has_several_users())
    }

    fn image(&self) -> Option<&Image> {
        match &self.files {
            Files::Image(root) => Some(root.image()),
            Files::Host(_) => None,
        }
    }

    fn describe(&self, start: Event) -> Event {
        let start = start
            .detail("host_uid", self.sandbox.host_uid())
            .detail("socket_guard", serde_json::json!(self.sandbox.socket_guard()));
        match &self.files {
            Files::Image(root) => start.detail("image", root.image().id()),
            Files::Host(files) => {
                let installs = files.installs.iter().map(|path| path.to_string_lossy());
                start.detail("installs", installs.collect::<Vec<_>>())
            }
        }
    }

    fn save(&self, folder: &Path) -> Result<(), RuntimeError> {
        let frozen = self.freeze().map_err(RuntimeError::io("stop the processes"));
        let saved = frozen.and_then(|()| match &self.files {
            Files::Host(files) => files.save(&self.sandbox, folder),
            Files::Image(root) => on_image::save(root, &self.sandbox, folder),
        });
        self.thaw().map_err(RuntimeError::io("continue the processes")).and(saved)
    }

    fn layer(&self, out: &File) -> Result<(), RuntimeError> {
        match &self.files {
            Files::Image(root) => Ok(root.pack(&self.sandbox, out)?),
            Files::Host(_) => Err(super::no_layer()),
        }
    }
}
