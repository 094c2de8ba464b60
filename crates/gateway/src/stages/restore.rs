//! Gives the guest its values back, in place of the placeholders in a reply.

use http::Response;
use stockade_guard::reply::Editor;

use super::edit_reply::edit_reply;
use super::{Exchange, Stage};
use crate::rejection::Rejection;
use crate::web::body::Body;

pub struct Restore;

impl Stage<Response<Body>> for Restore {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.restores()
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        edit_reply(exchange, reply, exchange.restorer()).await
    }
}

impl Exchange {
    /// It is settled by the time that the request has been redacted, and stays so for its reply.
    pub(super) fn restores(&self) -> bool {
        *self.restores.get_or_init(|| {
            self.core().scanning.redactor.restores_from(&self.connection.destination)
                && self.treatment().rewrites()
        })
    }

    /// This comes after the scrubbing of vault values, so it must not bring one in itself.
    pub(super) fn restorer(&self) -> Box<dyn Editor> {
        let secrets = self.core().secrets.clone();
        let is_withheld = move |value: &str| secrets.is_in(value.as_bytes());
        self.core().scanning.redactor.restorer(&self.connection.destination, is_withheld)
    }
}
