//! Images made of a base, Debian packages, commands and variables: the built-in ones, and any
//! that flags describe.

use std::collections::{BTreeMap, BTreeSet};

use stockade_gateway::fetch::Url;
use stockade_sandbox::image::{Contents, ImageConfig};

use super::plan::Plan;
use crate::RuntimeError;
use crate::images::Result;

pub const RECIPES: [&str; 3] = ["base", "python", "node"];
/// What `base` starts from, if its registry can be reached.
const UPSTREAM_BASE: &str = "debian:trixie-slim";
/// Names another, as on a network with a registry of its own.
const UPSTREAM_VARIABLE: &str = "STOCKADE_BASE_FROM";
/// The tests' image is made from the same list.
const BASE_PACKAGES: &str = include_str!("../base-packages.txt");
const APT_SOURCES: &str = "/etc/apt/sources.list";
const APT_SOURCES_FOLDER: &str = "/etc/apt/sources.list.d";
const MAX_MIRRORS: usize = 16;
/// The packages are its arguments.
const INSTALL: &str = "apt-get update -qq -o APT::Update::Error-Mode=any \
    && apt-get install -q --yes --no-install-recommends -- \"$@\" \
    && apt-get clean && rm -rf /var/lib/apt/lists/*";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Additions {
    /// The default is `base`.
    pub from: Option<String>,
    pub packages: Vec<String>,
    pub commands: Vec<String>,
    pub environment: Vec<(String, String)>,
}

impl Additions {
    /// Puts the built-in recipe for the image `name`, if there is one, under these.
    pub(super) fn with_recipe(&self, name: &str) -> Result<Self> {
        let (packages, environment) = match name {
            "base" => (BASE_PACKAGES, None),
            // The sandbox's root is thrown away, so pip need not protect it.
            "python" => (
                "python3 python3-pip python3-venv python-is-python3",
                Some(("PIP_BREAK_SYSTEM_PACKAGES".to_owned(), "1".to_owned())),
            ),
            "node" => ("nodejs npm", None),
            _ if *self == Self::default() => {
                return Err(RuntimeError::invalid(
                    format!(
                        "nothing says how to build {name}, and the recipes are {}",
                        RECIPES.join(", ")
                    ),
                    "Give a folder with a Dockerfile, or --from, --package, --run or --env.",
                ));
            }
            _ => ("", None),
        };
        let lists = [packages].into_iter().chain(self.packages.iter().map(String::as_str));
        let packages =
            lists.flat_map(|list| list.split([',', ' ', '\n']).filter(|it| !it.is_empty()));
        Ok(Self {
            packages: packages.map(package_name).collect::<Result<_>>()?,
            environment: environment.into_iter().chain(self.environment.clone()).collect(),
            ..self.clone()
        })
    }

    /// Everything runs as root, whichever user the base names.
    pub(super) fn plan(&self, config: ImageConfig) -> Plan {
        let mut plan = Plan::new(config);
        let user = plan.config.user.take();
        self.environment.iter().for_each(|(name, value)| plan.config.set_variable(name, value));
        let quiet = BTreeMap::from([("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())]);
        if !self.packages.is_empty() {
            let mut command = ["/bin/sh", "-c", INSTALL, "install"].map(String::from).to_vec();
            command.extend(self.packages.clone());
            plan.push(format!("install {}", self.packages.join(" ")), plan.run(command, &quiet));
        }
        for script in &self.commands {
            plan.push(format!("run {script}"), plan.run(plan.in_shell(script), &quiet));
        }
        plan.config.user = user;
        plan
    }
}

pub(super) fn upstream_base() -> String {
    let named = std::env::var(UPSTREAM_VARIABLE).ok().filter(|name| !name.is_empty());
    named.unwrap_or_else(|| UPSTREAM_BASE.into())
}

/// With a version, a release or an architecture, as apt takes them.
fn package_name(text: &str) -> Result<String> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:=~/*".contains(c));
    is_valid.then(|| text.to_owned()).ok_or_else(|| {
        RuntimeError::invalid(
            format!("{text:?} is not the name of a Debian package"),
            "Write NAME or NAME=VERSION. For other package managers, use --run.",
        )
    })
}

/// The hosts in the image's own apt sources, as entries for `--allow`.
pub(super) fn mirrors(image: &Contents) -> Result<Vec<String>> {
    if !image.exists("/usr/bin/apt-get") {
        return Err(RuntimeError::invalid(
            "packages are installed with apt-get, which the base image lacks",
            "Start from a Debian or Ubuntu image, or install with --run and --allow HOST.",
        ));
    }
    let parts = image.names_in(APT_SOURCES_FOLDER).into_iter();
    let parts = parts.filter(|name| name.ends_with(".list") || name.ends_with(".sources"));
    let paths =
        parts.map(|name| format!("{APT_SOURCES_FOLDER}/{name}")).chain([APT_SOURCES.into()]);
    let hosts: BTreeSet<_> =
        paths.filter_map(|path| image.text(path)).flat_map(|it| hosts(&it)).collect();
    Ok(hosts.into_iter().take(MAX_MIRRORS).collect())
}

/// Only plain names: an address or a wildcard would let the image open more than a mirror.
fn hosts(sources: &str) -> Vec<String> {
    let lines = sources.lines().filter_map(|line| line.split('#').next());
    let host = |word: &str| {
        let url = Url::parse(word).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
        let name = url.domain().filter(|name| name.contains('.'))?;
        name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)).then_some(())?;
        Some(url.port().map_or(name.to_owned(), |port| format!("{name}:{port}")))
    };
    lines.flat_map(str::split_whitespace).filter_map(host).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_named_mirrors_are_taken_from_apt_sources() {
        let sources = "deb [signed-by=/k.gpg] https://me:pw@one.test/debian stable main # http://no.test\n\
                       # deb http://off.test/ stable main\n\
                       URIs: http://two.test:8080/a file:/srv http://10.77.0.1/ http://localhost/\n\
                       deb http://*.test/ a\ndeb http://0x7f.1/ a\ndeb http://a.test,b.test/ a\n";
        assert_eq!(super::hosts(sources), ["one.test", "two.test:8080"]);
    }
}
