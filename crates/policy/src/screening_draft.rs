//! Checks the scanners' tables, once all their keys are read.

use std::path::PathBuf;
use std::time::Duration;

use crate::entry::{Entry, Scheme, Written};
use crate::error::{Place, PolicyError};
use crate::explain::Question;
use crate::groups::Groups;
use crate::host::Host;
use crate::pattern::Pattern;
use crate::policy::Policy;
use crate::reader::Setting;
use crate::redact_draft::inspected_hosts;
use crate::screening::{
    ClassifierChoice, InjectionPolicy, JudgeApi, JudgePolicy, ScanAction, Scanner, ScannerKind,
    Screening, ToxicityPolicy, Waiver,
};

const DEFAULT_THRESHOLD: f64 = 0.5;
const DEFAULT_UNCERTAIN: f64 = 0.2;
const DEFAULT_JUDGE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub(crate) struct ScreeningDraft {
    /// In the order of the file.
    pub tables: Vec<ScannerDraft>,
}

/// Each kind uses some of these keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScannerDraft {
    pub kind: ScannerKind,
    pub place: Place,
    pub action: Option<ScanAction>,
    pub hosts: Vec<Entry>,
    pub skip_hosts: Vec<Entry>,
    pub only_hosts: Vec<Entry>,
    pub all_requests: bool,
    pub waivers: Vec<WaiverDraft>,
    pub task: Option<String>,
    pub threshold: Option<f64>,
    pub uncertain: Option<f64>,
    pub model: Option<PathBuf>,
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WaiverDraft {
    pub place: Place,
    pub rule: Option<&'static str>,
    pub host: Vec<Entry>,
    pub tool: Option<String>,
}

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

impl ScreeningDraft {
    pub fn begin(&mut self, kind: ScannerKind, place: &Place) {
        self.tables.push(ScannerDraft { kind, place: place.clone(), ..ScannerDraft::default() });
    }

    pub fn compile(
        &self,
        judge: Option<&JudgeDraft>,
        groups: &Groups,
        unopened: &[Pattern],
    ) -> Result<Screening, PolicyError> {
        let mut screening = Screening::default();
        for table in &self.tables {
            let scanner = table.scanner(groups, unopened)?;
            match table.kind {
                ScannerKind::Injection => {
                    screening.injection = Some(table.injection(scanner, judge)?)
                }
                ScannerKind::InvisibleText => screening.invisible_text = Some(scanner),
                ScannerKind::CodeSecurity => screening.code_security = Some(scanner),
                ScannerKind::Toxicity => {
                    let model = table.model.clone().unwrap_or("toxicity".into());
                    screening.toxicity = Some(ToxicityPolicy {
                        scanner,
                        threshold: table.threshold.unwrap_or(DEFAULT_THRESHOLD),
                        classifier: ClassifierChoice { model, labels: table.labels.clone() },
                    });
                }
            }
        }
        Ok(screening)
    }
}

impl ScannerDraft {
    fn scanner(&self, groups: &Groups, unopened: &[Pattern]) -> Result<Scanner, PolicyError> {
        let waiver = |WaiverDraft { place, rule, host, tool }: &WaiverDraft| {
            // A command has no source to name.
            if host.is_empty() && tool.is_none() && self.kind != ScannerKind::CodeSecurity {
                return Err(place.error("a waiver needs a source: add `host` or `tool`"));
            }
            let rule = rule.ok_or_else(|| place.error("a waiver needs the key `rule`"))?;
            Ok(Waiver { rule, host: inspected_hosts(host, groups, &[])?, tool: tool.clone() })
        };
        Ok(Scanner {
            action: self.action.unwrap_or(match self.kind {
                ScannerKind::InvisibleText => ScanAction::Strip,
                _ => ScanAction::Block,
            }),
            hosts: inspected_hosts(&self.hosts, groups, unopened)?,
            skip_hosts: inspected_hosts(&self.skip_hosts, groups, &[])?,
            only_hosts: inspected_hosts(&self.only_hosts, groups, unopened)?,
            all_requests: self.all_requests,
            waivers: self.waivers.iter().map(waiver).collect::<Result<_, _>>()?,
        })
    }

    fn injection(
        &self,
        scanner: Scanner,
        judge: Option<&JudgeDraft>,
    ) -> Result<InjectionPolicy, PolicyError> {
        let threshold = self.threshold.unwrap_or(DEFAULT_THRESHOLD);
        let uncertain = self.uncertain.unwrap_or(DEFAULT_UNCERTAIN.min(threshold));
        if uncertain > threshold {
            let message = format!("`uncertain` cannot be above the threshold, {threshold}");
            return Err(self.place.error(message));
        }
        if self.model.is_none() && !self.labels.is_empty() {
            return Err(self.place.error("`labels` needs a `model`; name one or remove the key"));
        }
        let labels = self.labels.clone();
        Ok(InjectionPolicy {
            scanner,
            task: self.task.clone(),
            threshold,
            uncertain,
            classifier: self.model.clone().map(|model| ClassifierChoice { model, labels }),
            judge: judge.map(JudgeDraft::compile).transpose()?,
        })
    }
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
        let is_local = match &url.destination.host {
            Host::Name(name) => name.is_localhost(),
            Host::Address(address) => address.is_loopback(),
        };
        if is_local {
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
