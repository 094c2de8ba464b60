//! The parts of the scope that need a clock: rates and approved hours.

mod hours;
pub mod rates;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use hours::{ApprovedHours, UnknownZone};
use http::StatusCode;
use rates::{Exceeded, Taken};
use stockade_policy::{Destination, Quota, Scope};
use stockade_store::Kind;
use tokio::time::sleep;

use crate::commons::Commons;
use crate::control::Need;
use crate::gateway::{Core, GatewayConfig};
use crate::record::{At, Lane};
use crate::rejection::{Rejection, rule};

/// How soon after the hours end a stream that is still open is closed.
const HOURS_POLL: Duration = Duration::from_millis(500);

/// Says when one sandbox's requests may go.
pub struct Pacer {
    commons: Commons,
    /// Its name, which each run of an agent has again.
    sandbox: String,
    hours: Option<ApprovedHours>,
}

/// A request's place in its rates. Drop it when the origin has answered.
pub struct Turn(Commons, Taken);

impl Pacer {
    pub fn new(config: &GatewayConfig) -> Result<Self, UnknownZone> {
        let hours = config.policy.scope().and_then(Scope::hours);
        Ok(Self {
            commons: config.commons.clone(),
            sandbox: config.audit.name().into(),
            hours: hours.map(ApprovedHours::new).transpose()?,
        })
    }

    pub fn has_hours(&self) -> bool {
        self.hours.is_some()
    }

    /// Whether [`Self::take`] would succeed now.
    pub fn check(&self, quotas: &[Quota]) -> Result<(), Rejection> {
        self.check_hours()?;
        Ok(self.commons.rates().check(quotas, &self.sandbox, Instant::now())?)
    }

    pub fn take(&self, quotas: &[Quota]) -> Result<Turn, Rejection> {
        self.check_hours()?;
        let taken = self.commons.rates().take(quotas, &self.sandbox, Instant::now())?;
        Ok(Turn(self.commons.clone(), taken))
    }

    fn check_hours(&self) -> Result<(), Rejection> {
        let Some(hours) = self.hours.as_ref().filter(|hours| !hours.is_open()) else {
            return Ok(());
        };
        Err(Rejection::refused(rule::OUTSIDE_HOURS, format!("the approved hours are {hours}"))
            .remedy("wait for the approved hours"))
    }
}

impl Core {
    /// A raw connection to a target counts as one request.
    pub fn take_raw_turn(&self, destination: &Destination) -> Result<Option<Turn>, Rejection> {
        let policy = self.control.policy();
        let scope = policy.scope().filter(|scope| scope.tier(destination).is_some());
        scope.map(|scope| self.pacer.take(&scope.quotas(destination))).transpose()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.rates().settle(&self.1, Instant::now());
    }
}

impl From<Exceeded> for Rejection {
    fn from(Exceeded { quota, wait }: Exceeded) -> Self {
        let reason = format!("the rate for {} is {}", quota.name, quota.rate);
        Self {
            status: StatusCode::TOO_MANY_REQUESTS,
            retry_after: Some(wait),
            ..Self::refused(rule::SCOPE_RATE, reason).remedy("slow down, and heed Retry-After")
        }
    }
}

/// Closes the WebSockets and raw streams that would carry work past the approved hours.
pub async fn enforce_hours(core: Arc<Core>) {
    let mut was_open = true;
    loop {
        sleep(HOURS_POLL).await;
        let verdict = core.pacer.check_hours();
        let has_closed = std::mem::replace(&mut was_open, verdict.is_ok()) && verdict.is_err();
        let policy = core.control.policy();
        let (true, Err(rejection), Some(scope)) = (has_closed, verdict, policy.scope()) else {
            continue;
        };
        let in_scope = |need: &Need| match need {
            Need::Relay(to) | Need::Request(to, ..) => scope.tier(to).map(|_| to.clone()),
            _ => None,
        };
        for to in core.control.cut_where(|need| in_scope(need).is_some()).iter().flat_map(in_scope)
        {
            core.recorder.note_folded(rejection.event(Kind::Connect).at(&to), Lane::Main);
        }
    }
}
