//! Checks the scanners' tables, once all their keys are read.

use std::path::PathBuf;

use crate::entry::Entry;
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::judge_draft::JudgeDraft;
use crate::pattern::Pattern;
use crate::redact_draft::inspected_hosts;
use crate::screening::{
    ClassifierChoice, InjectionPolicy, ScanAction, Scanner, ScannerKind, Screening, ToxicityPolicy,
    Waiver,
};

const DEFAULT_THRESHOLD: f64 = 0.5;
const DEFAULT_UNCERTAIN: f64 = 0.2;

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
