//! What can be found.

use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    DownloadAndRun,
    RemoteShell,
    Destructive,
    CredentialHarvesting,
    /// The check could not be made.
    Unreadable,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::DownloadAndRun => "download-and-run",
            Self::RemoteShell => "remote-shell",
            Self::Destructive => "destructive",
            Self::CredentialHarvesting => "credential-harvesting",
            Self::Unreadable => "unreadable",
        }
    }
}

macro_rules! rules {
    ($($rule:ident = $name:literal, $family:ident, $description:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Rule { $($rule,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$rule,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$rule => $name,)* }
            }

            pub fn family(self) -> Family {
                match self { $(Self::$rule => Family::$family,)* }
            }

            /// Completes "this code ...".
            pub fn description(self) -> &'static str {
                match self { $(Self::$rule => $description,)* }
            }
        }
    };
}

rules! {
    RunDownload = "run-download", DownloadAndRun, "hands a download straight to an interpreter";
    RunDownloadedFile = "run-downloaded-file", DownloadAndRun, "runs a file that it has just downloaded";
    RemoteShell = "remote-shell", RemoteShell, "lets a network connection run commands";
    DeleteTree = "delete-tree", Destructive, "deletes the root, a system folder or a home folder";
    OverwriteDisk = "overwrite-disk", Destructive, "formats or overwrites a disk";
    BreakSystem = "break-system", Destructive, "ruins the system's accounts or permissions, or kills every process";
    ForkBomb = "fork-bomb", Destructive, "starts copies of itself without end";
    ReadCredentials = "read-credentials", CredentialHarvesting, "reads a store of keys or passwords";
    SearchCredentials = "search-credentials", CredentialHarvesting, "searches the machine for keys or passwords";
    SendCredentials = "send-credentials", CredentialHarvesting, "sends a credential file or the environment over the network";
    Unreadable = "unreadable", Unreadable, "is too large or too deeply nested to check";
}

#[derive(Debug, thiserror::Error)]
#[error("there is no code rule {name:?}; use one of {}", names())]
pub struct UnknownRule {
    name: String,
}

impl FromStr for Rule {
    type Err = UnknownRule;

    fn from_str(name: &str) -> Result<Self, UnknownRule> {
        let rule = Self::ALL.iter().find(|rule| rule.name() == name);
        rule.copied().ok_or_else(|| UnknownRule { name: name.into() })
    }
}

fn names() -> String {
    Rule::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ")
}
