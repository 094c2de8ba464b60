//! The keys that name a model for the supervisor to ask. Several tables have one.

use crate::draft::Draft;
use crate::error::Place;
use crate::judge::JudgeApi;
use crate::judge_draft::JudgeDraft;
use crate::keys::set;
use crate::reader::Key;
use crate::reader::Scalar::{Choice, Quantity, Text};
use crate::reader::Shape::One;
use crate::secret_draft::vault_name;
use crate::units;

pub(crate) const ENDPOINT: &[Key] = &[URL, MODEL, SECRET, API, TIMEOUT];
pub(crate) const INJECTION_JUDGE: &[Key] = &[URL, MODEL, SECRET, API, WHEN, TIMEOUT];

const URL: Key = Key {
    name: "url",
    about: "The API's base URL. The guest is not allowed to reach it.",
    shape: One(Text, |draft, value| judge(draft).set_url(value)),
};

const MODEL: Key = Key {
    name: "model",
    about: "The model to ask there.",
    shape: One(Text, |draft, value| set(&mut judge(draft).model, value.trimmed()?)),
};

const SECRET: Key = Key {
    name: "secret",
    about: "The vault entry, or else host variable, with its key. Never the key itself.",
    shape: One(Text, |draft, value| set(&mut judge(draft).secret, vault_name(value)?)),
};

const API: Key = Key {
    name: "api",
    about: "The endpoint's shape. The default is openai, unless the URL is Anthropic's.",
    shape: One(Choice(&["openai", "anthropic"]), |draft, value| {
        let api = if value.text == "openai" { JudgeApi::OpenAi } else { JudgeApi::Anthropic };
        set(&mut judge(draft).api, api)
    }),
};

const WHEN: Key = Key {
    name: "when",
    about: "Whether it is asked about uncertain scores (the default) or about every new text.",
    shape: One(Choice(&["uncertain", "always"]), |draft, value| {
        judge(draft).always = value.text == "always";
        Ok(())
    }),
};

const TIMEOUT: Key = Key {
    name: "timeout",
    about: "How long one answer may take. The default is 20s.",
    shape: One(Quantity, |draft, value| {
        set(&mut judge(draft).timeout, value.parse(units::duration)?)
    }),
};

impl Draft {
    /// `table` is the one that the judge belongs to.
    pub(crate) fn begin_judge(&mut self, table: &'static str, place: &Place) {
        self.judges.push(JudgeDraft { table, place: place.clone(), ..JudgeDraft::default() });
    }

    pub(crate) fn judge_of(&self, table: &str) -> Option<&JudgeDraft> {
        self.judges.iter().find(|judge| judge.table == table)
    }
}

fn judge(draft: &mut Draft) -> &mut JudgeDraft {
    draft.judges.last_mut().expect("a judge is begun before its keys")
}
