//! What the server tells monitoring systems.

mod otlp;
mod prometheus;

pub use otlp::export_events;
pub use prometheus::{Metrics, routes};
