//! What one reply says about its target. It goes by status, headers and markup, and never by a
//! word in a page's prose.

use std::time::Duration;

use stockade_gateway::Seen;
use stockade_policy::{Health, PauseReason};

/// Markup that only a challenge widget has.
const CHALLENGE_MARKUP: [&str; 10] = [
    "class=\"g-recaptcha",
    "class='g-recaptcha",
    "/recaptcha/api.js",
    "class=\"h-captcha",
    "hcaptcha.com/1/api.js",
    "cf-turnstile",
    "/challenge-platform/",
    "captcha-delivery.com",
    "id=\"px-captcha",
    "name=\"captcha",
];
const CHALLENGE_TITLES: [&str; 6] = [
    "just a moment",
    "are you a robot",
    "are you human",
    "you are human",
    "human verification",
    "security check",
];
const CHALLENGE_DEMANDS: [&str; 5] = [
    "captcha required",
    "captcha is required",
    "captcha_required",
    "complete the captcha",
    "solve the captcha",
];
const FIREWALL_PHRASES: [&str; 9] = [
    "web application firewall",
    "request blocked",
    "request was blocked",
    "request has been blocked",
    "you have been blocked",
    "mod_security",
    "modsecurity",
    "incapsula incident",
    "website firewall",
];
const LOCKOUT_PHRASES: [&str; 9] = [
    "account is locked",
    "account has been locked",
    "account is temporarily locked",
    "account has been temporarily locked",
    "account locked",
    "account_locked",
    "account has been suspended",
    "too many failed login",
    "too many login attempts",
];
/// Before a phrase, these make it help text: "If your account is locked, ...".
const CONDITIONS: [&str; 5] = ["if your ", "if the ", "if an ", "if my ", "when your "];
const BAD_LOGIN_PHRASES: [&str; 7] = [
    "invalid password",
    "incorrect password",
    "wrong password",
    "invalid credentials",
    "invalid username or password",
    "incorrect username or password",
    "login failed",
];
const LOGIN_SEGMENTS: [&str; 7] =
    ["login", "log-in", "signin", "sign-in", "sign_in", "session", "sessions"];

/// What a request carried that a target could turn down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    /// A 401 is then the expected answer.
    None,
    Login,
    Brokered,
}

impl Credential {
    pub fn of(method: &str, path: &str, is_auth_only: bool, had_brokered_key: bool) -> Self {
        let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let last = last.split('.').next().unwrap_or_default().to_ascii_lowercase();
        if matches!(method, "POST" | "PUT") && (is_auth_only || LOGIN_SEGMENTS.contains(&&*last)) {
            Self::Login
        } else if had_brokered_key {
            Self::Brokered
        } else {
            Self::None
        }
    }
}

/// `None` for a reply that shows no trouble. The more specific reason wins.
pub fn read(health: &Health, reply: Option<&Seen>, credential: Credential) -> Option<PauseReason> {
    let Some(reply) = reply else { return Some(PauseReason::SiteUnavailable) };
    let page = Page { reply, text: reply.text.to_lowercase() };
    let mut triggers = health.triggers.iter().filter(|trigger| trigger.enabled);
    if let Some(marked) = triggers.find(|trigger| page.has_any(&trigger.markers)) {
        return Some(marked.reason);
    }
    let (status, is_login) = (reply.status, credential == Credential::Login);
    let is_refused = matches!(status, 400..=403 | 423 | 429);
    if (is_login && status == 423) || ((is_login || is_refused) && page.states(&LOCKOUT_PHRASES)) {
        Some(PauseReason::AccountLocked)
    } else if page.is_challenge() {
        Some(PauseReason::CaptchaBlocked)
    } else if status == 429 || (status == 403 && page.header("x-ratelimit-remaining") == "0") {
        Some(PauseReason::RateLimited)
    } else if page.is_firewalls() {
        Some(PauseReason::WafBlocked)
    } else if (status == 401 && credential != Credential::None)
        || (is_login && (status == 403 || page.states(&BAD_LOGIN_PHRASES)))
    {
        Some(PauseReason::AuthFailed)
    } else {
        match status {
            502..=504 | 520..=530 => Some(PauseReason::SiteUnavailable),
            // These two answer an unusual request, and say nothing of the server's state.
            501 | 505 => None,
            500.. => Some(PauseReason::TargetUnhealthy),
            _ => None,
        }
    }
}

/// How long the target asks to be left alone.
pub fn retry_after(reply: &Seen) -> Option<Duration> {
    let text = reply.headers.get("retry-after")?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let until = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        until.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

/// `rest` follows the start of a field's name, as in `_at": null`.
fn is_field_off(rest: &str) -> bool {
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "_\"'".contains(c));
    let value = rest.strip_prefix([':', '=']).unwrap_or_default().trim_start_matches([' ', '"']);
    ["false", "null", "0"].iter().any(|off| value.starts_with(off))
}

struct Page<'a> {
    reply: &'a Seen,
    /// In lower case.
    text: String,
}

impl Page<'_> {
    /// A form that merely has a widget on it stands in nobody's way.
    fn is_challenge(&self) -> bool {
        let is_refused = matches!(self.reply.status, 400..=403 | 405 | 428 | 429 | 503);
        let title = self.title();
        let is_titled = ["captcha", "captcha required"].contains(&title)
            || CHALLENGE_TITLES.iter().any(|words| title.contains(words));
        let location = self.header("location").to_ascii_lowercase();
        let mut leads_to = location.split('?').next().unwrap_or_default().split(['/', '.']);
        self.header("cf-mitigated") == "challenge"
            || matches!(self.header("x-amzn-waf-action"), "captcha" | "challenge")
            || ((300..400).contains(&self.reply.status) && leads_to.any(|part| part == "captcha"))
            || (self.has_any(&CHALLENGE_MARKUP) && (is_refused || is_titled))
            || (is_refused && (is_titled || self.states(&CHALLENGE_DEMANDS)))
    }

    fn is_firewalls(&self) -> bool {
        let is_refused = matches!(self.reply.status, 403 | 406 | 418 | 501);
        (is_refused && (self.has_any(&FIREWALL_PHRASES) || !self.header("x-sucuri-block").is_empty()))
            // F5's block page comes with status 200.
            || (self.title() == "request rejected" && self.text.contains("support id"))
    }

    fn has_any(&self, phrases: &[impl AsRef<str>]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase.as_ref()))
    }

    /// Whether it says so, rather than supposes, asks, or has a field of that name that is off.
    fn states(&self, phrases: &[&str]) -> bool {
        let mut places = phrases.iter().flat_map(|phrase| self.text.match_indices(phrase));
        places.any(|(at, phrase)| {
            let after = &self.text[at + phrase.len()..];
            !CONDITIONS.iter().any(|condition| self.text[..at].ends_with(condition))
                && !after.starts_with('?')
                && !is_field_off(after)
        })
    }

    fn title(&self) -> &str {
        let title = self.text.split_once("<title").and_then(|(_, rest)| rest.split_once('>'));
        title.and_then(|(_, rest)| rest.split_once('<')).unwrap_or_default().0.trim()
    }

    fn header(&self, name: &str) -> &str {
        self.reply.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use PauseReason::*;

    use super::*;

    const WIDGET: &str = "<div class=\"g-recaptcha\"></div>";

    fn seen(status: u16, text: &str) -> Seen {
        Seen { status, text: text.into(), ..Seen::default() }
    }

    #[test]
    fn each_reason_is_told_from_its_look_alike() {
        let (none, login, brokered) = (Credential::None, Credential::Login, Credential::Brokered);
        let challenge = format!("<title>Are you human?</title>{WIDGET}");
        let contact_form = format!("<title>Contact us</title>{WIDGET}");
        let cases = [
            (500, "", none, Some(TargetUnhealthy)),
            (501, "", none, None),
            (503, "", none, Some(SiteUnavailable)),
            (429, "", none, Some(RateLimited)),
            (403, WIDGET, none, Some(CaptchaBlocked)),
            (200, &challenge, none, Some(CaptchaBlocked)),
            (200, &contact_form, none, None),
            (200, "<title>How a captcha works</title>Solve the captcha.", none, None),
            (404, "No page about a captcha", none, None),
            (403, "Request blocked", none, Some(WafBlocked)),
            (403, "Forbidden", none, None),
            (200, "We sell a web application firewall", none, None),
            (423, "", login, Some(AccountLocked)),
            (423, "This file is being edited", none, None),
            (200, "Your account has been locked.", login, Some(AccountLocked)),
            (200, "Your account has been locked.", none, None),
            (401, "If your account is locked, call. Account locked?", login, Some(AuthFailed)),
            (200, r#"{"account_locked": false, "account_locked_at":null}"#, login, None),
            (200, r#"{"account_locked": true}"#, login, Some(AccountLocked)),
            (403, r#"{"error": "account_locked"}"#, none, Some(AccountLocked)),
            (400, r#"{"captcha_required": false}"#, none, None),
            (200, "Wrong password", login, Some(AuthFailed)),
            (401, "", brokered, Some(AuthFailed)),
            (403, "", brokered, None),
            (401, "", none, None),
        ];
        for (status, text, credential, reason) in cases {
            let found = read(&Health::default(), Some(&seen(status, text)), credential);
            assert_eq!(found, reason, "{status} {text}");
        }
        assert_eq!(read(&Health::default(), None, none), Some(SiteUnavailable));
    }

    #[test]
    fn a_marker_counts_whatever_the_status() {
        let mut health = Health::default();
        health.triggers[0].markers.push("wartung".into());
        let found = read(&health, Some(&seen(200, "WARTUNG")), Credential::None);
        assert_eq!(found, Some(health.triggers[0].reason));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let after = |value: &str| {
            let mut reply = seen(429, "");
            reply.headers.insert("retry-after", value.parse().unwrap());
            retry_after(&reply)
        };
        assert_eq!(after("7"), Some(Duration::from_secs(7)));
        assert!(after("Fri, 01 Jan 2100 00:00:00 GMT").is_some());
        assert_eq!((after("Thu, 01 Jan 1970 00:00:00 GMT"), after("soon")), (None, None));
    }
}
