//! Judges one request by the entries that have methods or a path.

use crate::action::Action;
use crate::host::Destination;
use crate::methods::{Methods, Verb};
use crate::network::{Rule, allow_flag, denied, entry_for};
use crate::path::{CanonicalPath, Segments};
use crate::refusal::Refusal;

/// The entries of each list that match one destination.
pub(crate) struct HttpRules<'a> {
    pub destination: &'a Destination,
    pub allow: Vec<&'a Rule>,
    pub deny: Vec<&'a Rule>,
    pub only: Vec<&'a Rule>,
}

impl<'a> HttpRules<'a> {
    /// Gives the entry of `allow` that admits the request.
    pub fn judge(&self, action: &Action, path: &CanonicalPath) -> Result<&'a Rule, Refusal> {
        let destination = self.destination;
        if self.deny.is_empty()
            && self.only.is_empty()
            && let Some(rule) = self.allow.iter().find(|rule| rule.pattern.is_whole_host())
        {
            return Ok(rule);
        }
        let segments = path.segments_for(action);
        let known = segments.as_ref().ok();
        // With an ambiguous path, only the entries that do not depend on the path can admit.
        let ambiguous = |rules: &[&Rule]| {
            let cause = segments.as_ref().err()?;
            let reason = format!(
                "{destination} has path rules, and this path has {cause}, which origins read in \
                 different ways"
            );
            let matters = rules.iter().any(|rule| rule.pattern.depends_on_path());
            matters.then(|| Refusal::new("ambiguous-path", reason))
        };
        let admits = |rule: &&&Rule| rule.pattern.surely_admits(action, known);

        if let Some(deny) = self.deny.iter().find(|rule| rule.pattern.may_admit(action, known)) {
            let what = if deny.pattern.methods.is_some() { "request" } else { "path" };
            let refusal = || denied(deny, format_args!("this {what} on {destination}"));
            return Err(ambiguous(&[deny]).unwrap_or_else(refusal));
        }
        if !self.only.is_empty() && !self.only.iter().any(|rule| admits(&rule)) {
            return Err(ambiguous(&self.only).unwrap_or_else(|| self.outside_only(action, path)));
        }
        let admitting = self.allow.iter().find(admits).copied();
        admitting.ok_or_else(|| {
            ambiguous(&self.allow).unwrap_or_else(|| self.unlisted(action, path, known))
        })
    }

    fn outside_only(&self, action: &Action, path: &CanonicalPath) -> Refusal {
        let shown = self.only.iter().take(MAX_ENTRIES_SHOWN);
        let entries: Vec<String> = shown.map(|rule| rule.pattern.as_denied().to_string()).collect();
        let more = if self.only.len() > MAX_ENTRIES_SHOWN { " and more" } else { "" };
        let reason = format!("{} is narrowed to: {}{more}", self.destination, entries.join(", "));
        let remedy = format!("add \"{}\" to network.only", self.entry(Some(action), path));
        Refusal::new("only", reason).with_remedy(remedy)
    }

    fn unlisted(&self, action: &Action, path: &CanonicalPath, known: Option<&Segments>) -> Refusal {
        let destination = self.destination;
        let by_method = self.allow.iter().any(|rule| rule.pattern.methods.is_some());
        let refusal = match self.allow.iter().find(|rule| rule.pattern.surely_covers(known)) {
            Some(rule) => {
                let reason =
                    format!("the entry {} does not allow this kind of request", rule.pattern);
                Refusal::new("method-not-allowed", reason)
            }
            None => {
                let reason = format!("this path is outside the prefixes allowed on {destination}");
                Refusal::new("path-not-allowed", reason)
            }
        };
        refusal.with_remedy(allow_flag(self.entry(by_method.then_some(action), path)))
    }

    /// An entry that would admit the request.
    fn entry(&self, action: Option<&Action>, path: &CanonicalPath) -> String {
        let host = entry_for(self.destination);
        let git = action.and_then(|action| path.git_request(action));
        let (verbs, prefix) = match git {
            Some((service, repository)) => (Some(vec![Verb::Git(service)]), repository),
            None => (action.and_then(Verb::needed_for), path.suggested_prefix()),
        };
        match verbs.and_then(Methods::from_verbs) {
            Some(methods) => format!("{methods} {host}{prefix}"),
            None => format!("{host}{prefix}"),
        }
    }
}

/// Keeps a refusal's reason to a line or two.
const MAX_ENTRIES_SHOWN: usize = 4;
