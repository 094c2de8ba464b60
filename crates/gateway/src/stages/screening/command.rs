//! Checks a command before it is started.

use stockade_guard::code;
use stockade_policy::ScannerKind;
use stockade_store::Verdict;

use super::hit::{Hit, Source};
use crate::Gateway;

#[derive(Debug, thiserror::Error)]
#[error("{reason}; {remedy}")]
pub struct DangerousCommand {
    reason: String,
    remedy: String,
}

impl Gateway {
    /// Records what `[code_security]` finds in a command's words, and refuses if policy says so.
    pub fn screen_command(&self, words: &[String]) -> Result<(), DangerousCommand> {
        let policy = self.0.control.policy();
        let Some(scanner) = policy.screening.scanner(ScannerKind::CodeSecurity) else {
            return Ok(());
        };
        let quoted: Vec<_> =
            words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        let (findings, source) = (code::scan_command(&quoted.join(" ")), Source::Command);
        let hits =
            Hit::code(&findings, &scanner.waived(None, None), source.verdict(scanner.action));
        hits.iter().for_each(|hit| self.0.recorder.note(hit.event(source, None)));
        hits.iter().find(|hit| hit.verdict == Verdict::Deny).map_or(Ok(()), |hit| {
            let refusal = hit.refusal(source);
            Err(DangerousCommand {
                reason: refusal.reason,
                remedy: refusal.remedy.unwrap_or_default(),
            })
        })
    }
}
