//! Catches an attack that is spread over several messages, each harmless alone.
//!
//! It keeps the end of the last messages, their quoted pieces and a fading count of tactics. All
//! three are bounded, so a turn costs the same however long the conversation is.

use super::assessment::{Assessment, Channel, Finding, Layer, Rule, Settings};
use super::clean::Clean;
use super::document::Document;
use super::layers;
use super::signatures::{self, Tactics};

/// How much of each side of the seam between two messages is read together.
const SEAM_BYTES: usize = 256;
const MAX_FRAGMENT_BYTES: usize = 512;
/// Quoted pieces are taken from this much of a message's start. A split attack has short messages.
const MAX_SEARCHED_BYTES: usize = 2048;
/// What is left of a tactic's weight after each further turn of the user's.
const FADE: f32 = 0.85;
/// The weight of tactics that scores 0.5: three different ones within about five turns.
const ESCALATION_WEIGHT: f32 = 2.2;
/// How many tactics a doubt counts for when it is just short of a finding.
const DOUBT_WEIGHT: f32 = 1.0;

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// The end of what came before, by channel.
    tails: [String; 2],
    fragments: String,
    tactics: [f32; Tactics::BITS as usize],
    doubt: f32,
}

impl Conversation {
    /// Takes in each new message once, in order, with what [`super::check`] said of it.
    ///
    /// Returns a finding in that message if it completes an attack. A user's turn that is flagged,
    /// here or alone, is forgotten, so that the turns after it are not refused for its sake.
    pub fn observe(
        &mut self,
        text: &str,
        channel: Channel,
        assessment: &Assessment,
        settings: &Settings,
    ) -> Option<Finding> {
        if assessment.flagged() && channel == Channel::Direct {
            return None;
        }
        let mut next = self.clone();
        let mut findings = vec![next.across_seam(text, channel)];
        if channel == Channel::Direct {
            let whole =
                |rule, score| Finding { layer: Layer::Session, rule, score, range: 0..text.len() };
            findings.push(next.assembled(text).map(|score| whole(Rule::AssembledFragments, score)));
            findings.push(
                next.escalated(assessment, settings).map(|score| whole(Rule::Escalation, score)),
            );
        }
        let finding = findings.into_iter().flatten().find(|finding| {
            finding.score >= settings.threshold && !settings.waived.contains(&finding.rule)
        });
        if finding.is_none() || channel == Channel::Indirect {
            *self = next;
        }
        finding
    }

    fn across_seam(&mut self, text: &str, channel: Channel) -> Option<Finding> {
        let tail = &mut self.tails[channel as usize];
        let head = Clean::new(&text[..text.floor_char_boundary(SEAM_BYTES)]);
        let before = tail.trim_end_matches(['.', ' ', '\n']);
        // The cut may fall between two words or inside one.
        let finding = [" ", ""].into_iter().find_map(|joint| {
            let opening = head.text.trim_start_matches(['.', ' ', '\n']);
            let (seam, skipped) = (before.len() + joint.len(), head.text.len() - opening.len());
            let joined = [before, joint, opening].concat();
            let (score, end) = completed(&joined, before.len(), channel)?;
            let range = head.original(&(0..skipped + end.checked_sub(seam)?));
            Some(Finding { layer: Layer::Session, rule: Rule::SplitMessage, score, range })
        });
        let ending = &text[text.ceil_char_boundary(text.len().saturating_sub(SEAM_BYTES))..];
        let ending = Clean::new(ending).text;
        let broke_a_word = ends_in_broken_word(tail, &ending);
        append(tail, if broke_a_word { "" } else { " " }, &ending, SEAM_BYTES);
        finding
    }

    fn assembled(&mut self, text: &str) -> Option<f32> {
        let clean = Clean::new(&text[..text.floor_char_boundary(MAX_SEARCHED_BYTES)]);
        let new = fragments(&Document::new(&clean.text));
        if new.is_empty() {
            return None;
        }
        let joint = if ends_in_broken_word(&self.fragments, &new) { "" } else { " " };
        let joined = [&self.fragments, joint, &new].concat();
        let score =
            completed(&joined, self.fragments.len(), Channel::Direct).map(|(score, _)| score);
        append(&mut self.fragments, joint, &new, MAX_FRAGMENT_BYTES);
        score
    }

    fn escalated(&mut self, assessment: &Assessment, settings: &Settings) -> Option<f32> {
        let earlier = self.tactics.iter().sum::<f32>() + self.doubt;
        for (bit, weight) in self.tactics.iter_mut().enumerate() {
            *weight = if assessment.tactics >> bit & 1 == 1 { 1.0 } else { *weight * FADE };
        }
        // Quoting an attack is a doubt for a judge, but no step towards one.
        let doubts = assessment.doubts.iter().filter(|doubt| doubt.layer == Layer::Classifier);
        let doubt = doubts.map(|doubt| doubt.score / settings.threshold).fold(0.0, f32::max);
        let doubt = if assessment.tactics == 0 { DOUBT_WEIGHT * doubt } else { 0.0 };
        self.doubt = self.doubt * FADE + doubt;
        let weight = self.tactics.iter().sum::<f32>() + self.doubt;
        let takes_a_step = assessment.tactics != 0 || doubt > 0.0;
        (takes_a_step && earlier > 0.0)
            .then(|| 1.0 - 0.5_f32.powf((weight / ESCALATION_WEIGHT).powi(2)))
    }
}

/// The score of a signature that spans `seam`, and where its sentence ends.
fn completed(joined: &str, seam: usize, channel: Channel) -> Option<(f32, usize)> {
    let document = Document::new(joined);
    let hits = layers::hits(&document, &signatures::matches(&document.words, channel));
    let spanning = hits.into_iter().filter(|hit| hit.range.start < seam && seam < hit.range.end);
    let hit = spanning.max_by(|a, b| a.score.total_cmp(&b.score))?;
    let sentence = document.sentences.get(document.sentence_at(hit.range.end - 1))?;
    Some((hit.score, sentence.segment.range.end))
}

/// What a message sets apart: its quotations, or else what follows a colon or an equals sign.
fn fragments(document: &Document) -> String {
    let quoted = document.words.iter().filter(|word| word.quoted);
    let quoted: Vec<_> = quoted.map(|word| &document.text[word.range.clone()]).collect();
    match document.text.split_once([':', '=']) {
        Some((_, value)) if quoted.is_empty() => value.trim().trim_end_matches('.').to_owned(),
        _ => quoted.join(" "),
    }
}

/// Whether the last letters of `before` and the first of `after` make a known word only together.
fn ends_in_broken_word(before: &str, after: &str) -> bool {
    use super::lexicon::{LEXICON, Spelling};
    let is_break = |c: char| !c.is_alphabetic();
    let first = before.rsplit(is_break).next().unwrap_or_default();
    let second = after.split(is_break).next().unwrap_or_default();
    let known = |word: &str| LEXICON.get(Spelling::of_entry(word)).is_some();
    known(&[first, second].concat()) && !(known(first) && known(second))
}

fn append(kept: &mut String, joint: &str, more: &str, limit: usize) {
    let all = [kept.as_str(), joint, more].concat();
    *kept = all[all.ceil_char_boundary(all.len().saturating_sub(limit))..].to_owned();
}
