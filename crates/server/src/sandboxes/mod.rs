//! The sandboxes that the server holds, and the routes of their lifecycle.

mod create;
mod filter;
mod idempotency;
mod lifecycle;
mod listing;
mod metrics;
mod pool;
mod record;
mod registry;
mod served;

use std::time::Duration;

use utoipa_axum::router::OpenApiRouter;

use crate::{App, blocking};
pub use pool::Pool;
pub use record::{Info, Lifecycle, Terms, recover};
pub use registry::{Naming, Registry};
pub use served::Served;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

pub fn routes() -> OpenApiRouter<App> {
    create::routes().merge(listing::routes()).merge(lifecycle::routes()).merge(metrics::routes())
}

/// Starts the tasks that fill the pool and remove old records.
pub fn start_upkeep(app: &App) {
    app.sandboxes.tasks.spawn(pool::keep_filled(app.clone()));
    let app = app.clone();
    tokio::spawn(async move {
        loop {
            let app = app.clone();
            let expired = blocking(move || record::expire(&app).and(idempotency::expire(&app)));
            if let Err(error) = expired.await {
                tracing::warn!(%error, "old records were not removed");
            }
            tokio::time::sleep(EXPIRY_INTERVAL).await;
        }
    });
}
