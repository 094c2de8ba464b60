//! Declaw's account and billing routes. Nothing here is metered, and each says so.

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{ApiError, App};

macro_rules! not_applicable {
    ($($name:ident $path:literal,)*) => {
        pub fn routes() -> OpenApiRouter<App> {
            OpenApiRouter::new()$(.routes(routes!($name)))*
        }

        $(
            #[utoipa::path(get, path = $path, tag = "billing", summary = "Not applicable",
                params(("owner" = String, Path)), responses())]
            async fn $name() -> ApiError {
                refusal()
            }
        )*
    };
}

not_applicable! {
    get_account "/accounts/{owner}",
    get_overview "/accounts/{owner}/overview",
    get_wallet "/accounts/{owner}/wallet",
    get_usage "/accounts/{owner}/usage",
    get_daily_usage "/accounts/{owner}/usage/daily",
    list_deposits "/accounts/{owner}/deposits",
}

/// Not a 501, which the clients would try three times.
fn refusal() -> ApiError {
    let message = "not applicable: this server is self-hosted, and has no tiers, wallets or bills. \
                   The operator finds usage at /metrics";
    ApiError::not_found(message).code("not_applicable")
}
