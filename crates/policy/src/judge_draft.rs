//! Checks a `judge` table, once all its keys are read.

use std::time::Duration;

use crate::entry::{Scheme, Written};
use crate::error::{Place, PolicyError};
use crate::explain::Question;
use crate::judge::{JudgeApi, JudgePolicy};
use crate::policy::Policy;
use crate::reader::Setting;

const DEFAULT_JUDGE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub(crate) struct JudgeDraft {
    pub table: &'static str,
    pub place: Place,
    pub url: Option<Question>,
    pub model: Option<String>,
    pub secret: Option<String>,
    pub api: Option<JudgeApi>,
    pub always: bool,
    pub timeout: Option<Duration>,
}

impl JudgeDraft {
    pub fn set_url(&mut self, value: &Setting) -> Result<(), PolicyError> {
        let text = value.trimmed()?;
        let fail = |cause: String| value.error(cause).without_line_if(text.contains('@'));
        let scheme = Written::parse(text).map_err(fail)?.scheme;
        let url = Question::parse(text).ok();
        let url = url.filter(|_| matches!(scheme, Some(Scheme::Http | Scheme::Https)));
        let expected = "`url` is the base URL of one API, such as https://api.example.com/v1";
        self.url = Some(url.ok_or_else(|| value.error(expected))?);
        Ok(())
    }

    /// A judge that can never be reached would refuse every request that needs it.
    pub fn check(&self, policy: &Policy) -> Result<(), PolicyError> {
        let Self { table, place, url: Some(url), secret, .. } = self else { return Ok(()) };
        let own = policy.reaching(&url.destination, &format!("{table}.judge"));
        if url.destination.host.is_local() {
            let port = url.destination.port;
            return Err(place.error(format!(
                "a judge on this machine needs a name and a route: use the host judge.internal in \
                 `url`, and add \"judge.internal:{port}\" = \"127.0.0.1:{port}\" to [network.routes]"
            )));
        }
        let refused = |reason| place.error(format!("the judge cannot be reached: {reason}"));
        let route = own.explain(url).map_err(|refusal| refused(refusal.reason))?.route;
        if secret.is_some() && !url.tls && !route.is_some_and(|to| to.ip().is_loopback()) {
            return Err(place.error("the judge's key would travel unencrypted; use an https URL"));
        }
        Ok(())
    }

    pub fn compile(&self) -> Result<JudgePolicy, PolicyError> {
        let missing = |key| self.place.error(format!("the judge needs the key `{key}`"));
        let Question { destination, path, tls, .. } =
            self.url.clone().ok_or_else(|| missing("url"))?;
        let (base, query) = path.as_ref().map_or(("", ""), |path| {
            (path.path().trim_end_matches('/'), &path.as_str()[path.path().len()..])
        });
        let is_anthropic =
            destination.host.to_string() == "api.anthropic.com" || base.ends_with("/messages");
        let usual = if is_anthropic { JudgeApi::Anthropic } else { JudgeApi::OpenAi };
        let api = self.api.unwrap_or(usual);
        let ending = match api {
            _ if base.ends_with("/chat/completions") || base.ends_with("/messages") => "",
            JudgeApi::OpenAi if base.is_empty() => "/v1/chat/completions",
            JudgeApi::OpenAi => "/chat/completions",
            JudgeApi::Anthropic if base.ends_with("/v1") => "/messages",
            JudgeApi::Anthropic => "/v1/messages",
        };
        Ok(JudgePolicy {
            target: format!("{base}{ending}{query}"),
            destination,
            tls,
            api,
            model: self.model.clone().ok_or_else(|| missing("model"))?,
            secret: self.secret.clone(),
            always: self.always,
            timeout: self.timeout.unwrap_or(DEFAULT_JUDGE_TIMEOUT),
        })
    }
}
