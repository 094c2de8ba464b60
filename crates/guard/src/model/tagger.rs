//! Scores each word of a text, with a BERT model for token classification.

use std::ops::Range;
use std::path::Path;

use candle_core::Module;
use candle_nn::{Linear, linear, ops};
use candle_transformers::models::bert::{self, BertModel};

use super::ModelError;
use super::folder::{Family, Folder};
use super::windows::Windows;

/// A model that marks people's names.
pub struct Tagger {
    encoder: BertModel,
    head: Linear,
    windows: Windows,
    /// The labels that stand for a person.
    person: Vec<usize>,
}

/// A word or a mark of punctuation.
pub struct Word {
    pub range: Range<usize>,
    /// The probability that it is part of a name.
    pub score: f32,
}

impl Tagger {
    pub fn load(folder: &Path) -> Result<Self, ModelError> {
        let folder = Folder::open(folder)?;
        folder.expect_task("TokenClassification")?;
        if folder.family != Family::Bert {
            return Err(folder.fault("a names model has to be a BERT model"));
        }
        let labels = folder.labels();
        let is_person =
            |&index: &usize| matches!(labels[index].rsplit('-').next(), Some("PER" | "PERSON"));
        let person: Vec<_> = (0..labels.len()).filter(is_person).collect();
        if person.is_empty() {
            return Err(folder.fault("it has no label PER or PERSON, so it cannot find names"));
        }
        let (config, windows): (bert::Config, _) = (folder.config()?, folder.windows()?);
        folder.load(|weights| {
            let encoder = BertModel::load(weights.pp("bert"), &config)?;
            let head = linear(config.hidden_size, labels.len(), weights.pp("classifier"))?;
            Ok(Self { encoder, head, windows, person })
        })
    }

    /// A word takes the score of its first token, which is the one that training looks at.
    pub fn words(&self, text: &str) -> Result<Vec<Word>, ModelError> {
        let mut words: Vec<Word> = Vec::new();
        self.windows.each(text, |window| {
            let states = self.encoder.forward(&window.ids, &window.ids.zeros_like()?, None)?;
            let rows = ops::softmax_last_dim(&self.head.forward(&states)?)?
                .squeeze(0)?
                .to_vec2::<f32>()?;
            for index in window.own {
                let token = &window.tokens[index];
                match words.last_mut() {
                    Some(word) if !token.starts_word => word.range.end = token.range.end,
                    _ => {
                        let score = self.person.iter().map(|&label| rows[index + 1][label]).sum();
                        words.push(Word { range: token.range.clone(), score });
                    }
                }
            }
            Ok(())
        })?;
        Ok(words)
    }
}
