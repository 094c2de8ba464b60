//! Which files may hold credentials, judged by name alone so that no others are opened.

use super::documents::Syntax;
use crate::detect::text::WordList;

/// Other people's code, build output and translations. They are large, and full of false secrets.
static SKIPPED_FOLDERS: WordList = WordList::new(
    "node_modules bower_components site-packages dist-packages __pycache__ .venv .tox .mypy_cache
     .ruff_cache .pytest_cache .next .nuxt .pnpm-store .hg .svn vendor locale locales i18n l10n
     translations",
);
/// A `.env` in these is often real. Their other files are samples.
static SAMPLE_FOLDERS: WordList = WordList::new(
    "test tests __tests__ spec specs testdata test-data test_data fixtures __fixtures__ __mocks__
     mocks cassettes __snapshots__ example examples sample samples doc docs third_party",
);
/// Files in these are credentials whatever their names.
static CREDENTIAL_FOLDERS: WordList =
    WordList::new(".aws .azure .docker .kube .ssh .oci gcloud gh secrets .secrets credentials");
static SAMPLE_WORDS: WordList = WordList::new(
    "example examples sample samples template tmpl tpl dist defaults schema fake dummy mock
     fixture lock shrinkwrap openapi swagger tokenizer vocab pub",
);
static CREDENTIAL_WORDS: WordList = WordList::new(
    "secret secrets credential credentials creds password passwords token apikey apikeys
     accesskeys rootkey auth kubeconfig serviceaccount",
);
/// Added to the name of a copy.
static COPY_SUFFIXES: WordList = WordList::new("bak backup old orig save local");

/// What the path to a folder says of the files in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Folder {
    Ordinary,
    Samples,
    Credentials,
    /// `.git`.
    Git,
    /// At or under `.git/modules`.
    GitModules,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileKind {
    pub(super) format: Format,
    pub(super) purpose: Purpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It exists to hold secrets, so a value with a secret's name is believed.
    Credentials,
    /// A value must look like a secret too.
    Configuration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Lines,
    Document(Syntax),
    Netrc,
    Pgpass,
    Git,
    Table,
    /// gcloud's SQLite file, whose rows are JSON with one field to a line.
    Database,
    Unknown,
}

impl Folder {
    /// The workspace or a mount. It was asked for, so it is never skipped.
    pub fn root(name: &str) -> Self {
        match Self::Ordinary.child(name) {
            None | Some(Self::Samples) => Self::Ordinary,
            Some(folder) => folder,
        }
    }

    /// `None` if nothing in it is read.
    pub fn child(self, name: &str) -> Option<Self> {
        match (self, name) {
            (Self::Git, "modules") => Some(Self::GitModules),
            (Self::Git, _) | (Self::GitModules, "objects" | "refs" | "logs" | "hooks" | "lfs") => {
                None
            }
            (Self::GitModules, _) => Some(self),
            (_, ".git") => Some(Self::Git),
            _ if SKIPPED_FOLDERS.has(name) => None,
            _ if self == Self::Samples || SAMPLE_FOLDERS.has(name) => Some(Self::Samples),
            _ if CREDENTIAL_FOLDERS.has(name) => Some(Self::Credentials),
            _ => Some(Self::Ordinary),
        }
    }

    /// `None` if it is not read.
    pub fn file(self, name: &str) -> Option<FileKind> {
        let credentials = |format| FileKind { format, purpose: Purpose::Credentials };
        if matches!(self, Self::Git | Self::GitModules) {
            return (name == "config").then_some(credentials(Format::Git));
        }
        let name = name.trim_end_matches('~').to_ascii_lowercase();
        let kind = match well_known(&name) {
            Some(format) => credentials(format),
            None if self == Self::Samples => return None,
            None => self.by_extension(without_copy_suffix(&name))?,
        };
        (!parts(&name).any(|part| SAMPLE_WORDS.has(part))).then_some(kind)
    }

    fn by_extension(self, name: &str) -> Option<FileKind> {
        let (stem, extension) = name.trim_start_matches('.').rsplit_once('.').unwrap_or((name, ""));
        let (format, holds_credentials) = match extension {
            "json" | "jsonc" | "json5" => (Format::Document(Syntax::Json), false),
            "yaml" | "yml" => (Format::Document(Syntax::Yaml), false),
            "toml" => (Format::Document(Syntax::Toml), false),
            "xml" | "config" => (Format::Document(Syntax::Xml), false),
            "ini" | "cfg" | "conf" | "cnf" | "properties" => (Format::Lines, false),
            "tfstate" => (Format::Document(Syntax::Json), false),
            "tfvars" => (Format::Lines, true),
            "pem" | "key" | "p8" | "ppk" | "asc" | "kubeconfig" | "secret" | "token" => {
                (Format::Unknown, true)
            }
            "csv" | "tsv" if self.is_for_credentials(stem) => (Format::Table, true),
            "sh" if stem == "env" || self.is_for_credentials(stem) => (Format::Lines, true),
            "" | "txt" if self.is_for_credentials(stem) => (Format::Unknown, true),
            _ => return None,
        };
        let purpose = match holds_credentials || self.is_for_credentials(stem) {
            true => Purpose::Credentials,
            false => Purpose::Configuration,
        };
        Some(FileKind { format, purpose })
    }

    fn is_for_credentials(self, stem: &str) -> bool {
        self == Self::Credentials
            || parts(stem).any(|part| CREDENTIAL_WORDS.has(part))
            || matches!(parts(stem).last(), Some("key" | "keys"))
    }
}

impl FileKind {
    /// Configuration files come second, and need not be read when they are huge.
    pub fn is_for_credentials(self) -> bool {
        self.purpose == Purpose::Credentials
    }
}

fn well_known(name: &str) -> Option<Format> {
    static CODE: WordList = WordList::new("js mjs cjs ts py pyc rb go rs php java md html swp");
    let is_code = || name.rsplit('.').next().is_some_and(|extension| CODE.has(extension));
    Some(match without_copy_suffix(name) {
        ".netrc" | "_netrc" | "netrc" | ".authinfo" => Format::Netrc,
        ".pgpass" | "pgpass" | "pgpass.conf" => Format::Pgpass,
        ".git-credentials" | ".gitconfig" | ".gitmodules" => Format::Git,
        ".npmrc" | ".yarnrc" | ".pypirc" | ".my.cnf" | ".pg_service.conf" | ".s3cfg" | ".boto"
        | ".terraformrc" | ".databrickscfg" | ".envrc" | ".flaskenv" | ".dev.vars"
        | ".renviron" | ".bashrc" | ".zshrc" | ".zshenv" | ".profile" | ".bash_profile" | "env" => {
            Format::Lines
        }
        ".dockercfg" | ".dockerconfigjson" => Format::Document(Syntax::Json),
        "credentials.db" => Format::Database,
        name if name.starts_with("id_") && !name.contains('.') => Format::Unknown,
        name if name.ends_with(".env") => Format::Lines,
        name if name.starts_with(".env") && !is_code() => Format::Unknown,
        _ => return None,
    })
}

fn without_copy_suffix(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((original, suffix)) if !original.is_empty() && COPY_SUFFIXES.has(suffix) => original,
        _ => name,
    }
}

fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '-', '_', ' '])
}
