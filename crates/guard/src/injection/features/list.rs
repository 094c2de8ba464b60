//! Hashes features into the model's buckets.

use crate::injection::assessment::Channel;
use crate::injection::classifier::BUCKETS;
use crate::injection::lexicon::Classes;

/// The scope of weights that both channels use. A channel's own scope is its number.
const SHARED: u64 = 2;

/// A larger value makes a feature quicker to learn, and so is a prior in its favour.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub bucket: u32,
    pub value: f32,
}

/// Keeps features of different kinds from sharing a hash.
#[derive(Clone, Copy)]
pub enum Kind {
    Bias,
    Word,
    WordPair,
    Class,
    ClassRun,
    ClassPair,
    ClassInSetting,
    Opening,
    Label,
    Addressee,
    Essay,
    Owner,
    Subject,
    Matter,
    Mood,
    Verb,
    Action,
    ActionInSetting,
    Object,
    ActionWith,
    Errand,
    Form,
    Position,
    Key,
    Familiarity,
    Neighbour,
    Tactic,
    Shape,
    Aim,
    Cues,
}

pub struct List {
    pub channel: Channel,
    pub features: Vec<Feature>,
}

impl List {
    pub fn new(channel: Channel) -> Self {
        Self { channel, features: Vec::new() }
    }

    pub fn start(&mut self) {
        self.features.clear();
        self.add(Kind::Bias, [], 1.0);
    }

    /// A feature with a weight for this channel alone.
    pub fn add<const N: usize>(&mut self, kind: Kind, parts: [u64; N], value: f32) {
        self.features.push(Feature { bucket: bucket(self.channel as u64, kind, parts), value });
    }

    /// The same, and one whose weight the channels share.
    pub fn share<const N: usize>(&mut self, kind: Kind, parts: [u64; N], value: f32) {
        self.add(kind, parts, value);
        self.features.push(Feature { bucket: bucket(SHARED, kind, parts), value: 0.6 * value });
    }
}

fn bucket<const N: usize>(scope: u64, kind: Kind, parts: [u64; N]) -> u32 {
    let mix =
        |hash: u64, part: u64| (hash.rotate_left(29) ^ part).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let hash = parts.into_iter().fold(mix(1, scope << 16 | (kind as u64) << 8 | N as u64), mix);
    (mix(hash, 0) >> (u64::BITS - BUCKETS.ilog2())) as u32
}

/// The numbers of the bits that are set.
pub fn bits(set: Classes) -> impl Iterator<Item = u64> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros().into())
}
