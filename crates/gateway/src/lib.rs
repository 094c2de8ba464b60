//! The resolver and the proxy.

pub mod sigv4;
mod trust_bundle;

pub use trust_bundle::{JAVA_KEYSTORE_PATHS, SYSTEM_BUNDLE_PATHS, TrustBundle, TrustBundleError};
