//! The guest's environment, built from nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stockade_gateway::{JAVA_KEYSTORE_PATHS, SYSTEM_BUNDLE_PATHS, Secrets, TrustBundle};
use stockade_policy::EnvSetting;
use stockade_sandbox::host_image::{OWN_FOLDER, generated_file};
use stockade_sandbox::namespace::Entry;
use stockade_store::VAULT_KEY_VARIABLE;

use crate::RuntimeError;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// Copied from the host, as are the `LC_` variables. They describe the terminal and the locale.
const INHERITED: [&str; 8] =
    ["TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "LANG", "LANGUAGE", "TZ"];
/// Each runtime has its own name for "the roots to trust".
const BUNDLE_VARIABLES: [&str; 12] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
];
const BUNDLE_FILE: &str = "ca-bundle.pem";
const KEYSTORE_FILE: &str = "cacerts.p12";

pub(crate) struct Basics<'a> {
    pub sandbox_name: &'a str,
    pub user_name: &'a str,
    pub home: &'a Path,
    pub search_path: OsString,
}

/// The files that make the guest trust the sandbox's CA.
pub(crate) fn trust_files(bundle: TrustBundle) -> Vec<Entry> {
    let mut entries = generated_file(BUNDLE_FILE, bundle.pem, SYSTEM_BUNDLE_PATHS);
    entries.extend(generated_file(KEYSTORE_FILE, bundle.java_keystore, JAVA_KEYSTORE_PATHS));
    entries
}

/// The variables that policy passes in. A name with no value that the host lacks is an error.
pub(crate) fn passed(
    settings: &[EnvSetting],
    secrets: &Secrets,
) -> Result<Environment, RuntimeError> {
    let vault_key = std::env::var_os(VAULT_KEY_VARIABLE);
    let resolve = |EnvSetting { name, value }: &EnvSetting| {
        let value = value.as_ref().map(OsString::from).or_else(|| std::env::var_os(name));
        let value = value.ok_or_else(|| {
            RuntimeError::refused(
                format!("--env {name} copies a variable that is not set"),
                format!("Export it, or pass --env {name}=VALUE."),
            )
        })?;
        if vault_key.as_ref() == Some(&value) {
            return Err(RuntimeError::refused(
                format!("--env {name} would give the sandbox the vault's key"),
                "Leave it out, and broker single entries with --secret NAME@HOST.",
            ));
        }
        refuse_brokered(&format!("--env {name}"), &value, secrets)?;
        Ok((name.into(), value))
    };
    settings.iter().map(resolve).collect()
}

pub(crate) fn refuse_brokered(
    place: &str,
    text: &OsStr,
    secrets: &Secrets,
) -> Result<(), RuntimeError> {
    match secrets.scrubber().scrub(text.as_bytes()) {
        None => Ok(()),
        Some(_) => Err(RuntimeError::refused(
            format!(
                "{place} holds the value of a brokered secret, which must stay outside the sandbox"
            ),
            "Use its variable inside, where it holds the decoy: sh -c '... \"$NAME\"', in single quotes.",
        )),
    }
}

pub(crate) fn build(basics: Basics<'_>, passed: Environment, secrets: &Secrets) -> Environment {
    let inherited = |name: &OsStr| {
        INHERITED.iter().any(|kept| name == *kept) || name.as_bytes().starts_with(b"LC_")
    };
    let mut environment: Environment = std::env::vars_os()
        .filter(|(name, value)| {
            inherited(name) && secrets.scrubber().scrub(value.as_bytes()).is_none()
        })
        .collect();
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let own: [(&str, OsString); 7] = [
        ("PATH", basics.search_path),
        ("HOME", basics.home.into()),
        ("USER", basics.user_name.into()),
        ("LOGNAME", basics.user_name.into()),
        ("SHELL", shell.into()),
        ("STOCKADE_SANDBOX", basics.sandbox_name.into()),
        // A JDK from outside the distribution has a keystore of its own.
        (
            "JAVA_TOOL_OPTIONS",
            format!("-Djavax.net.ssl.trustStore={OWN_FOLDER}/{KEYSTORE_FILE}").into(),
        ),
    ];
    environment.extend(own.map(|(name, value)| (name.into(), value)));
    environment.extend(
        BUNDLE_VARIABLES.map(|name| (name.into(), format!("{OWN_FOLDER}/{BUNDLE_FILE}").into())),
    );
    environment.extend(passed);
    environment
        .extend(secrets.guest_env().into_iter().map(|(name, decoy)| (name.into(), decoy.into())));
    environment
}
