//! Flattening and the store.
