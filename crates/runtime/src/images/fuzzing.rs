//! What must hold of the readers of Dockerfiles and of a registry's replies. `fuzz/` calls these.

use std::io;

use stockade_sandbox::image::{Digest, ImageConfig};

use super::dockerfile::Dockerfile;
use super::oci::{self, Configuration, Document};
use super::registry::session::parameter;

/// A fault is on a line of the file.
pub fn dockerfile(text: &str) {
    let plan = Dockerfile::parse(text, &Default::default()).and_then(|file| {
        file.check()?;
        file.plan("Dockerfile", ImageConfig::default())
    });
    if let Err(fault) = plan {
        assert!(fault.line <= text.split(['\r', '\n']).count(), "{}", fault.reason);
    }
}

/// No error passes a registry's control characters on to a terminal.
pub fn registry_reply(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(parameter(&text, "realm").is_none_or(|realm| realm.len() < text.len()));

    let configure = || {
        let configuration: Configuration = oci::parse("configuration", bytes, None)?;
        configuration.apply_layers(&[()], |(), _| Ok(Digest::of(b"")))
    };
    let outcomes: [io::Result<()>; 2] =
        [oci::parse::<Document>("manifest", bytes, None).map(drop), configure().map(drop)];
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
}
