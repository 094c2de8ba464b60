//! Pulling an image from an OCI registry.

mod login;
mod reference;
pub(super) mod session;

use std::io::{self, ErrorKind};

pub use login::Login;
use reference::Reference;
use session::Session;
use stockade_gateway::fetch::is_loopback;
use stockade_sandbox::image::{Digest, Image};
use stockade_store::Home;

use super::messages::quoted;
use super::oci;
use super::{Progress, Result, parse_name, store};
use crate::RuntimeError;

pub struct Pull<'a> {
    pub reference: &'a str,
    /// What to call the image, if not by its reference.
    pub name: Option<&'a str>,
    /// In place of the one that `docker login` saved.
    pub login: Option<Login>,
    pub plain_http: bool,
    /// Someone other than the operator asks: no saved login is used, and no private address dialled.
    pub is_untrusted: bool,
}

impl Pull<'_> {
    pub fn run(&self, home: &Home, progress: Progress<'_>) -> Result<Image> {
        let reference = Reference::parse(self.reference).map_err(|reason| {
            // What comes before an `@` may be a password.
            let shown = quoted(self.reference.rsplit('@').next().unwrap_or_default());
            RuntimeError::invalid(
                format!("\"{shown}\" does not name an image in a registry: {reason}"),
                "Write [REGISTRY/]REPOSITORY[:TAG][@sha256:DIGEST], as in debian:trixie-slim.",
            )
        })?;
        let name = parse_name(self.name.unwrap_or(self.reference))?;
        let failed = |cause| self.failure(&reference, &cause);
        let (session, manifest) = self.first_manifest(&reference).map_err(failed)?;

        let store = store(home);
        let Reference { registry, repository, .. } = &reference;
        let origin = format!("{registry}/{repository}@{}", Digest::of(&manifest));
        if let Some(image) = store.find(name.as_str())?.filter(|image| image.origin() == origin) {
            progress(&format!("{name} is up to date"));
            return Ok(image);
        }
        let mut draft = store.draft(None)?;
        let config = oci::parse("manifest", &manifest[..], None)
            .and_then(|document| oci::assemble(&session, document, &mut draft, progress))
            .map_err(failed)?;
        Ok(draft.finish(config, &origin, Some(&name))?)
    }

    /// A registry on this machine is tried without TLS too, as Docker does.
    fn first_manifest<'a>(
        &'a self,
        reference: &'a Reference,
    ) -> io::Result<(Session<'a>, Vec<u8>)> {
        let version = reference.digest.as_ref().map_or(reference.tag.clone(), Digest::to_string);
        let over = |scheme| -> io::Result<_> {
            let session = Session::new(reference, scheme, self)?;
            let reply = session.get(&format!("manifests/{version}"))?;
            Ok((session, oci::read_small("manifest", reply, reference.digest.as_ref())?))
        };
        let is_local = reference
            .site("https")
            .is_ok_and(|site| site.host().is_some_and(|it| is_loopback(&it)));
        match over(if self.plain_http { "http" } else { "https" }) {
            Err(cause) if is_local && cause.kind() == ErrorKind::NotConnected => {
                let speaks_tls = cause.to_string().contains("certificate");
                if speaks_tls { Err(cause) } else { over("http") }
            }
            outcome => outcome,
        }
    }

    fn failure(&self, reference: &Reference, cause: &io::Error) -> RuntimeError {
        let remedy = match cause.kind() {
            ErrorKind::PermissionDenied => format!(
                "Check the name. For a private image, run `docker login {}`, or pass --user NAME \
                 with the password on standard input.",
                reference.registry
            ),
            ErrorKind::NotFound => "Check the name and the tag.".into(),
            ErrorKind::NotConnected => "Check the registry's address and HTTPS_PROXY. A registry \
                without TLS needs --plain-http. Offline, use `stockade image import`."
                .into(),
            ErrorKind::ConnectionAborted => "Nothing was stored. Try again.".into(),
            _ => "Nothing was stored.".into(),
        };
        RuntimeError::refused(format!("could not pull {}: {cause}", self.reference), remedy)
    }
}
