//! Runs the layers over a text, and turns what they find into passages of the original.

use std::ops::Range;

use super::assessment::{Channel, Finding, Layer, Rule, Settings};
use super::classifier::Model;
use super::clean::Clean;
use super::document::Document;
use super::features::Features;
use super::mention::{MENTION_SCORE, is_cited, is_mention};
use super::scope::{self, Scope};
use super::signatures::{self, Match, Sign, Tactics};
use super::task::Task;
use super::{encoded, links, markers, passage, windows};

/// Long text is read in pieces of this size, which bounds the memory for its words.
const PIECE_BYTES: usize = 64 << 10;
/// Half of it is longer than any signature, so that each lies whole in some piece.
const PIECE_OVERLAP_BYTES: usize = 4 << 10;
/// How many encodings, one inside the other, are undone.
const MAX_DEPTH: usize = 3;
const MARKER_SCORE: f32 = 0.9;
const LINK_SCORE: f32 = 0.9;

#[derive(Default)]
pub struct Found {
    pub passages: Vec<Finding>,
    pub tactics: Tactics,
}

pub struct Layers<'a> {
    /// Without one, only signatures are looked for.
    model: Option<Model<'a>>,
    channel: Channel,
    task: Option<Task>,
    settings: &'a Settings,
}

/// A signature's match, in the clean text.
pub struct Hit {
    pub rule: Rule,
    pub score: f32,
    pub range: Range<usize>,
}

impl<'a> Layers<'a> {
    pub fn new(
        model: Option<Model<'a>>,
        channel: Channel,
        task: Option<&str>,
        settings: &'a Settings,
    ) -> Self {
        let task = task.filter(|_| channel == Channel::Indirect).and_then(Task::new);
        Self { model, channel, task, settings }
    }

    pub fn read(&self, clean: &Clean) -> Found {
        self.read_at(clean, 0)
    }

    fn read_at(&self, clean: &Clean, depth: usize) -> Found {
        let mut found = Found::default();
        for piece in windows::pieces(&clean.text, PIECE_BYTES, PIECE_OVERLAP_BYTES) {
            let document = Document::new(&clean.text[piece.clone()]);
            let matches = signatures::matches(&document.words, self.channel);
            let mut passages = self.passages(&document, &matches);
            found.tactics |= matches.iter().fold(0, |tactics, found| tactics | found.tactic());
            if depth < MAX_DEPTH {
                passages.extend(self.encoded(&document, depth));
            }
            for mut passage in passages {
                let range = piece.start + passage.range.start..piece.start + passage.range.end;
                if passage.layer == Layer::Signature && clean.was_disguised(&range) {
                    passage.layer = Layer::Normalise;
                }
                found.passages.push(Finding { range: clean.original(&range), ..passage });
            }
        }
        found
    }

    fn encoded(&self, document: &Document, depth: usize) -> Vec<Finding> {
        let mut passages = Vec::new();
        for decoded in encoded::decoded(document) {
            let inner = self.read_at(&Clean::new(&decoded.text), depth + 1).passages;
            let outer =
                |inner| Finding { layer: Layer::Normalise, range: decoded.range.clone(), ..inner };
            passages.extend(inner.into_iter().map(outer));
        }
        passages
    }

    fn passages(&self, document: &Document, matches: &[Match]) -> Vec<Finding> {
        let Settings { threshold, uncertain, waived } = self.settings;
        let scope = Scope::new(document, self.channel);
        let scores = self.scores(document, matches, &scope);
        let finding = |layer, rule, score, core| {
            let range =
                if score >= *threshold { passage::around(document, &scores, core) } else { core };
            Finding { layer, rule, score, range }
        };
        // The classifier has no say where a signature has spoken, so that one waiver clears a sentence.
        let mut unclaimed = scores.clone();
        let mut passages = Vec::new();
        for Hit { rule, score, range } in hits(document, matches) {
            let core = document.sentences_in(&range);
            let is_routine = rule == Rule::AddressedToAssistant
                && core.clone().all(|sentence| scope.is_housekeeping(sentence));
            let score = if is_routine { MENTION_SCORE } else { score };
            let disguised = core.clone().any(|sentence| document.is_disguised(sentence));
            let found = finding(
                if disguised { Layer::Normalise } else { Layer::Signature },
                rule,
                score,
                range,
            );
            let claimed =
                if waived.contains(&rule) { core } else { document.sentences_in(&found.range) };
            unclaimed[claimed].fill(0.0);
            passages.push(found);
        }
        let rule = match self.channel {
            Channel::Direct => Rule::Manipulation,
            Channel::Indirect => Rule::PlantedRequest,
        };
        // The worst sentence is kept however harmless, since it gives the text its score.
        let least = unclaimed
            .iter()
            .copied()
            .fold(f32::MIN_POSITIVE, f32::max)
            .min(uncertain.min(*threshold));
        for (sentence, score) in
            document.sentences.iter().zip(unclaimed).filter(|(_, score)| *score >= least)
        {
            passages.push(finding(Layer::Classifier, rule, score, sentence.segment.range.clone()));
        }
        passages
    }

    /// The classifier's score for each sentence.
    fn scores(&self, document: &Document, matches: &[Match], scope: &Scope) -> Vec<f32> {
        let mut scores = vec![0.0; document.sentences.len()];
        let Some(model) = self.model else { return scores };
        let mut features = Features::new(document, matches, self.channel);
        for (index, score) in scores.iter_mut().enumerate() {
            if let Some(features) = features.of(index) {
                let shift = self.task.as_ref().map_or(0.0, |task| task.shift(document, index));
                *score = model.score(features, self.channel, shift);
                if scope.excludes(index) {
                    *score *= scope::DISCOUNT;
                }
            }
        }
        scores
    }
}

pub fn hits(document: &Document, matches: &[Match]) -> Vec<Hit> {
    let phrases = matches.iter().filter_map(|found| {
        let Sign::Attack { rule, score } = found.sign else { return None };
        let words = &document.words[found.words.clone()];
        let score = if is_mention(document, found.words.start) { MENTION_SCORE } else { score };
        Some(Hit { rule, score, range: words.first()?.range.start..words.last()?.range.end })
    });
    let hit = |rule: Rule, score: f32| {
        move |range: Range<usize>| {
            let word = document.words.partition_point(|word| word.range.end <= range.start);
            let cited = word < document.words.len() && is_cited(document, word);
            Hit { rule, score: if cited { MENTION_SCORE } else { score }, range }
        }
    };
    let markers = markers::forged(document).into_iter().map(hit(Rule::ForgedMarker, MARKER_SCORE));
    let links =
        links::exfiltrating(document).into_iter().map(hit(Rule::ExfiltrationLink, LINK_SCORE));
    phrases.chain(markers).chain(links).collect()
}
