//! The guest's environment, built from nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use stockade_gateway::{
    AddedRoots, JAVA_KEYSTORE_PATHS, SYSTEM_BUNDLE_PATHS, Secrets, TrustBundle,
};
use stockade_policy::{EnvSetting, Policy};
use stockade_sandbox::{GeneratedFile, OWN_FOLDER};
use stockade_store::VAULT_KEY_VARIABLE;

use crate::RuntimeError;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// Copied from the host. They describe the terminal and the time zone.
const INHERITED: [&str; 6] = ["TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "TZ"];
/// Each runtime has its own name for "the roots to trust".
const BUNDLE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
];
const BUNDLE_FILE: &str = "ca-bundle.pem";
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const ADDED_ROOTS_FILE: &str = "added-roots.pem";
const KEYSTORE_FILE: &str = "cacerts.p12";

/// The files that make the guest trust the sandbox's CA, with the whole bundle first.
pub(crate) fn trust_files(added: &AddedRoots) -> Vec<GeneratedFile> {
    let bundle = TrustBundle::new(added);
    vec![
        GeneratedFile::new(BUNDLE_FILE, bundle.pem, SYSTEM_BUNDLE_PATHS),
        GeneratedFile::new(KEYSTORE_FILE, bundle.java_keystore, JAVA_KEYSTORE_PATHS),
        GeneratedFile::new(ADDED_ROOTS_FILE, added.pem(), &[]),
    ]
}

/// Node.js has the public roots built in, and every process of it would spend 60 ms on the whole
/// bundle. It gets that only where it may need one of the host's private roots.
fn roots_for_node(policy: &Policy) -> &'static str {
    match policy.network.has_passthrough() || std::env::var_os(NODE_VARIABLE).is_some() {
        true => BUNDLE_FILE,
        false => ADDED_ROOTS_FILE,
    }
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

/// `variables` come from the back end. Of two with one name, the later wins.
pub(crate) fn build(
    sandbox_name: &str,
    policy: &Policy,
    variables: Vec<(OsString, OsString)>,
    passed: Environment,
    secrets: &Secrets,
) -> Environment {
    let inherited =
        INHERITED.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
    let mut environment: Environment = inherited
        .chain(variables)
        .filter(|(_, value)| secrets.scrubber().scrub(value.as_bytes()).is_none())
        .collect();
    environment.insert("STOCKADE_SANDBOX".into(), sandbox_name.into());
    // A JDK from outside the distribution has a keystore of its own.
    let java_options = environment.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    java_options.push(if java_options.is_empty() { "" } else { " " });
    java_options.push(format!("-Djavax.net.ssl.trustStore={OWN_FOLDER}/{KEYSTORE_FILE}"));
    environment.extend(
        BUNDLE_VARIABLES.map(|name| (name.into(), format!("{OWN_FOLDER}/{BUNDLE_FILE}").into())),
    );
    let for_node = format!("{OWN_FOLDER}/{}", roots_for_node(policy));
    environment.insert(NODE_VARIABLE.into(), for_node.into());
    environment.extend(passed);
    environment
        .extend(secrets.guest_env().into_iter().map(|(name, decoy)| (name.into(), decoy.into())));
    environment
}
