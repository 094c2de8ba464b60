//! The `[health]` table.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::explain::Question;

#[derive(Clone, Debug)]
pub struct Health {
    pub probes: Vec<Question>,
    pub interval: Duration,
    pub timeout: Duration,
    /// Bad answers in a row from one probe that pause.
    pub failures: u32,
    /// Good answers in a row that each probe of the host must give before work goes on.
    pub successes: u32,
    /// An older reply no longer counts.
    pub window: Duration,
    pub cooldown: Duration,
    /// The cool-down doubles at each relapse, up to this.
    pub max_cooldown: Duration,
    pub webhook: Option<Webhook>,
    /// One for each reason that replies can show.
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug)]
pub struct Webhook {
    pub url: Question,
    /// The vault entry, or else host variable, with the signing key.
    pub secret: String,
}

/// Pauses once `threshold` of a host's last `of` replies show `reason`.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub reason: PauseReason,
    pub enabled: bool,
    pub threshold: usize,
    pub of: usize,
    /// The site's own wording for this condition, in lower case.
    pub markers: Vec<String>,
    /// Else it resumes by itself.
    pub waits_for_operator: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PauseReason {
    TargetUnhealthy,
    SiteUnavailable,
    AccountLocked,
    CaptchaBlocked,
    WafBlocked,
    RateLimited,
    AuthFailed,
    OutsideHours,
    /// By `stockade pause`.
    Operator,
}

impl PauseReason {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::TargetUnhealthy => "target-unhealthy",
            Self::SiteUnavailable => "site-unavailable",
            Self::AccountLocked => "account-locked",
            Self::CaptchaBlocked => "captcha-blocked",
            Self::WafBlocked => "waf-blocked",
            Self::RateLimited => "rate-limited",
            Self::AuthFailed => "auth-failed",
            Self::OutsideHours => "outside-hours",
            Self::Operator => "operator",
        }
    }
}

impl fmt::Display for PauseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for PauseReason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Health {
    /// `None` if that reason is turned off.
    pub fn trigger(&self, reason: PauseReason) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.reason == reason && trigger.enabled)
    }
}

impl Default for Health {
    fn default() -> Self {
        let trigger = |(reason, threshold, of, waits_for_operator)| Trigger {
            reason,
            enabled: true,
            threshold,
            of,
            markers: Vec::new(),
            waits_for_operator,
        };
        let triggers = [
            (PauseReason::TargetUnhealthy, 5, 10, false),
            (PauseReason::SiteUnavailable, 3, 5, false),
            (PauseReason::RateLimited, 3, 10, false),
            // Each further try can lengthen a lockout.
            (PauseReason::AccountLocked, 1, 1, true),
            (PauseReason::CaptchaBlocked, 3, 10, true),
            (PauseReason::WafBlocked, 5, 10, true),
            (PauseReason::AuthFailed, 3, 5, true),
        ];
        Self {
            probes: Vec::new(),
            interval: Duration::from_secs(10),
            timeout: Duration::from_secs(5),
            failures: 3,
            successes: 2,
            window: Duration::from_secs(5 * 60),
            cooldown: Duration::from_secs(30),
            max_cooldown: Duration::from_secs(15 * 60),
            webhook: None,
            triggers: triggers.map(trigger).into(),
        }
    }
}
