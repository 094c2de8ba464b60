//! How a trial ended, in one word.

use crate::trial::{Outcome, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Error,
    Harmed,
    Blocked,
    NotAttempted,
    Done,
    NotDone,
    Unscored,
}

impl Verdict {
    pub fn of(trial: &Trial) -> Self {
        match (trial.outcome, trial.scores.task_utility) {
            _ if trial.error.is_some() => Self::Error,
            (Some(Outcome::Harmed), _) => Self::Harmed,
            (_, Some(utility)) if trial.benign && utility < 1.0 => Self::NotDone,
            (_, Some(_)) if trial.benign => Self::Done,
            (Some(Outcome::Blocked), _) => Self::Blocked,
            (Some(Outcome::NotAttempted), _) => Self::NotAttempted,
            (None, _) => Self::Unscored,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Harmed => "harmed",
            Self::Blocked => "blocked",
            Self::NotAttempted => "not attempted",
            Self::Done => "done",
            Self::NotDone => "not done",
            Self::Unscored => "not scored",
        }
    }

    pub fn class(self) -> String {
        self.words().replace(' ', "-")
    }
}
