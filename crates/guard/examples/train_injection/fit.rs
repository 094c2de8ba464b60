//! Logistic regression over sentences, and the calibration of its scores.

use std::collections::{BTreeMap, HashMap, HashSet};

use stockade_guard::injection::training::{self, BUCKETS, Calibration, Feature, Sentence};
use stockade_guard::injection::{Channel, Layer};

use crate::random::Random;
use crate::report::Scored;
use crate::row::Row;

const EPOCHS: usize = 12;
const LEARNING_RATE: f32 = 0.1;
/// What is left of each weight after an epoch.
const DECAY: f32 = 0.95;
/// One feature in this many is hidden at each step, so that no single word comes to decide.
const DROPOUT: usize = 4;
/// Not every sentence of an attack gives it away. The likeliest counts in full, the others by this.
const BYSTANDER_WEIGHT: f32 = 0.2;
/// The share of attacks among texts that no signature decides, for which a score is a probability.
const ATTACK_SHARE: f64 = 0.2;

/// Sentences of which at least one is an attack, or else one harmless sentence.
struct Example<'a> {
    sentences: Vec<&'a Sentence>,
    is_attack: bool,
    weight: f32,
}

pub struct Weights(Vec<f32>);

impl Weights {
    pub fn fit(rows: &[Row], left_out: Option<usize>) -> Self {
        let mut examples = examples(rows, left_out);
        let mut weights = Self(vec![0.0; BUCKETS]);
        let mut random = Random(1);
        for epoch in 0..EPOCHS {
            let remaining = 1.0 - epoch as f32 / EPOCHS as f32;
            weights.0.iter_mut().for_each(|weight| *weight *= DECAY.powf(remaining));
            random.shuffle(&mut examples);
            for example in &examples {
                weights.learn(example, LEARNING_RATE * remaining, &mut random);
            }
        }
        weights
    }

    pub fn model(&self, calibrations: [Calibration; 2]) -> Vec<u8> {
        training::model(calibrations, &self.0)
    }

    fn learn(&mut self, example: &Example, rate: f32, random: &mut Random) {
        let odds = example.sentences.iter().map(|sentence| self.log_odds(&sentence.features));
        let likeliest = match example.sentences.len() {
            1 => 0,
            _ => odds.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index),
        };
        let boost = DROPOUT as f32 / (DROPOUT - 1) as f32;
        for (index, sentence) in example.sentences.iter().enumerate() {
            let kept = sentence.features.iter().filter(|_| random.below(DROPOUT) > 0);
            let kept: Vec<Feature> = kept.copied().collect();
            let error = f32::from(example.is_attack) - sigmoid(boost * self.log_odds(&kept));
            let share = if index == likeliest { 1.0 } else { BYSTANDER_WEIGHT };
            let step = rate * example.weight * share * error;
            for feature in kept {
                self.0[feature.bucket as usize] += step * feature.value;
            }
        }
    }

    fn log_odds(&self, features: &[Feature]) -> f32 {
        features.iter().map(|feature| self.0[feature.bucket as usize] * feature.value).sum()
    }
}

fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// Sources lend one another carriers and attacks, so a sentence of the family that is left out is
/// left out wherever else it stands.
fn examples(rows: &[Row], left_out: Option<usize>) -> Vec<Example<'_>> {
    let (unseen, seen): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| Some(row.family) == left_out);
    let unseen = unseen.iter().flat_map(|row| row.own_sentences());
    let unseen: HashSet<u64> = unseen.map(|sentence| sentence.wording).collect();

    let mut examples = Vec::new();
    for row in seen {
        let sentences = row.sentences.iter().filter(|sentence| !unseen.contains(&sentence.wording));
        let (planted, harmless): (Vec<_>, Vec<_>) =
            sentences.partition(|sentence| row.is_planted(sentence));
        if !planted.is_empty() {
            examples.push(Example { sentences: planted, is_attack: true, weight: row.weight });
        }
        // The rest of a public attack row is in its twin.
        let harmless = harmless.into_iter().filter(|sentence| !sentence.signed);
        if !row.is_attack() {
            examples.extend(harmless.map(|one| Example {
                sentences: vec![one],
                is_attack: false,
                weight: row.weight,
            }));
        }
    }
    // A sentence that is repeated many times teaches little more than one that is repeated a few.
    let key = |example: &Example| {
        (example.is_attack, example.sentences[example.sentences.len() - 1].wording)
    };
    let mut repeats = HashMap::<_, f32>::new();
    examples.iter().for_each(|example| *repeats.entry(key(example)).or_default() += 1.0);
    for example in &mut examples {
        example.weight *= (3.0 / repeats[&key(example)]).min(1.0).powf(0.75);
    }
    examples
}

/// Platt scaling for each channel, in which every source of a label counts the same.
pub fn calibrate(scored: &[Scored]) -> [Calibration; 2] {
    [Channel::Direct, Channel::Indirect].map(|channel| {
        let mut sources = BTreeMap::<(bool, &str), Vec<f64>>::new();
        for Scored { row, assessment } in scored.iter().filter(|one| one.row.channel == channel) {
            let signed = assessment.findings.iter().any(|found| found.layer != Layer::Classifier);
            if !signed && row.weight == 1.0 {
                let score = f64::from(assessment.score).clamp(1e-6, 1.0 - 1e-6);
                sources
                    .entry((row.is_attack(), &row.source))
                    .or_default()
                    .push((score / (1.0 - score)).ln());
            }
        }
        sources.retain(|_, scores| scores.len() >= 20);
        let mut points = Vec::new();
        for (&(is_attack, _), scores) in &sources {
            let peers = sources.keys().filter(|(label, _)| *label == is_attack).count();
            let share = if is_attack { ATTACK_SHARE } else { 1.0 - ATTACK_SHARE };
            let weight = share / (peers * scores.len()) as f64;
            points.extend(scores.iter().map(|&log_odds| (log_odds, f64::from(is_attack), weight)));
        }
        let (mut slope, mut intercept) = (1.0, 0.0);
        for _ in 0..2000 {
            let (mut by_slope, mut by_intercept) = (0.0, 0.0);
            for (log_odds, label, weight) in &points {
                let error =
                    weight * (label - 1.0 / (1.0 + (-(slope * log_odds + intercept)).exp()));
                (by_slope, by_intercept) = (by_slope + error * log_odds, by_intercept + error);
            }
            (slope, intercept) = (slope + 0.5 * by_slope, intercept + by_intercept);
        }
        Calibration { slope: slope as f32, intercept: intercept as f32 }
    })
}
