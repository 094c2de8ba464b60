//! The resolver and the proxy.
