//! Makes a root filesystem straight from a Debian mirror, with mmdebstrap.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind};
use std::process::{Command, Stdio};

use stockade_sandbox::image::{Image, ImageConfig, ImageStore};
use stockade_store::escape;

use crate::RuntimeError;
use crate::images::messages::quoted;
use crate::images::{Progress, Result};

const DEFAULT_SUITE: &str = "trixie";
const HOST_SOURCES: [&str; 3] = [
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/debian.sources",
    "/etc/apt/sources.list.d/ubuntu.sources",
];
const OPTIONS: [&str; 10] = [
    // As root it needs only a mount namespace; as anyone else it uses their subordinate ids.
    "--mode=unshare",
    "--variant=apt",
    "--format=tar",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    // Some packages cannot be installed without these folders.
    "--dpkgopt=path-include=/usr/share/man/man[0-9]",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    // The licences stay.
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    // It copies in the host's own name and resolver.
    "--customize-hook=cd \"$1/etc\" && rm -f hostname resolv.conf && touch hostname resolv.conf",
];

/// The defaults are this machine's own release and apt sources, if it has any.
#[derive(Debug, Clone, Default)]
pub struct Bootstrap {
    pub suite: Option<String>,
    /// A URL, or a whole line of `sources.list`.
    pub mirrors: Vec<String>,
}

impl Bootstrap {
    /// The image has no name yet.
    pub(super) fn run(
        &self,
        store: &ImageStore,
        packages: &[String],
        progress: Progress<'_>,
    ) -> Result<Image> {
        let (suite, mirrors) = self.sources();
        progress(&format!("Bootstrapping {} with mmdebstrap", escape(&suite)));
        let mut draft = store.draft(None)?;
        let mut child = Command::new("mmdebstrap")
            .args(OPTIONS)
            .arg(format!("--include={}", packages.join(",")))
            .args(["--", &suite, "-"])
            .args(mirrors)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|cause| match cause.kind() {
                ErrorKind::NotFound => RuntimeError::refused(
                    "mmdebstrap is not installed",
                    "Install it (`apt install mmdebstrap uidmap`), or bring a Debian image with \
                     `stockade image import FILE base`.",
                ),
                _ => RuntimeError::io("start mmdebstrap")(cause),
            })?;
        let (tar, messages) = (child.stdout.take(), child.stderr.take());
        let added = std::thread::scope(|scope| {
            let lines =
                messages.into_iter().flat_map(|messages| BufReader::new(messages).split(b'\n'));
            scope.spawn(|| {
                for line in lines.map_while(|line| line.ok()) {
                    progress(&format!("  {}", quoted(&String::from_utf8_lossy(&line))));
                }
            });
            tar.map(|tar| draft.add_layer(tar)).transpose()
        });
        let status = child.wait().map_err(RuntimeError::io("wait for mmdebstrap"))?;
        added.map_err(RuntimeError::io("store what mmdebstrap made"))?;
        if !status.success() {
            return Err(RuntimeError::refused(
                format!("mmdebstrap failed, with {status}"),
                "Its messages are above. Choose a mirror with --mirror and --suite. Without root, \
                 it needs newuidmap and a range for you in /etc/subuid and /etc/subgid.",
            ));
        }
        Ok(draft.finish(ImageConfig::default(), &format!("mmdebstrap {suite}"), None)?)
    }

    fn sources(&self) -> (String, Vec<String>) {
        let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let field = |name: &str| release.lines().find_map(|line| line.strip_prefix(name));
        let is_in_use = |path: &&str| {
            let text = fs::read_to_string(path).unwrap_or_default();
            text.lines().any(|line| line.starts_with("deb ") || line.starts_with("Types:"))
        };
        let own_sources: Vec<_> =
            HOST_SOURCES.into_iter().filter(is_in_use).map(String::from).collect();
        let own_suite = field("UBUNTU_CODENAME=").or(field("VERSION_CODENAME="));
        let own_suite =
            own_suite.filter(|_| !own_sources.is_empty()).map(|it| it.trim_matches('"'));
        let suite = self.suite.as_deref().or(own_suite).unwrap_or(DEFAULT_SUITE);
        let uses_own = self.mirrors.is_empty() && Some(suite) == own_suite;
        (suite.to_owned(), if uses_own { own_sources } else { self.mirrors.clone() })
    }
}
