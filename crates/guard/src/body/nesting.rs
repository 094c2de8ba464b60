//! Tells how many JSON strings deep a text has got, as it streams.

/// JSON in a string of JSON in a string, and so on. Deeper text counts as plain.
pub(super) const MAX_LAYERS: usize = 4;

/// Text counts as JSON from an opening such as `{"` or `[{`, until something that JSON cannot hold.
#[derive(Default)]
pub struct Nesting {
    state: State,
    /// Follows the string that is open.
    inner: Option<Box<Nesting>>,
    layer: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Start,
    Opened,
    Between,
    InString,
    InEscape,
    Plain,
}

impl Nesting {
    pub fn opens_like_json(text: &str) -> bool {
        let mut nesting = Self::default();
        let mut states = text.bytes().map(|byte| {
            nesting.step(byte);
            nesting.state
        });
        states.find(|state| matches!(state, State::InString | State::Plain))
            == Some(State::InString)
    }

    pub fn feed(&mut self, text: &str) {
        for byte in text.bytes() {
            if self.state == State::Plain {
                return;
            }
            self.step(byte);
        }
    }

    /// How many times text must be escaped to be put here.
    pub fn depth(&self) -> usize {
        match self.state {
            State::InString => 1 + self.inner.as_ref().map_or(0, |inner| inner.depth()),
            _ => 0,
        }
    }

    fn step(&mut self, byte: u8) {
        use State::{Between, InEscape, InString, Opened, Plain, Start};
        self.state = match (self.state, byte) {
            (Plain, _) => Plain,
            (InString, b'"') => Between,
            (InString, b'\\') => InEscape,
            (InString, _) => self.pass_inward(byte),
            (InEscape, b'n' | b'r' | b't') => self.pass_inward(b' '),
            (InEscape, _) => self.pass_inward(byte),
            (state, _) if byte.is_ascii_whitespace() => state,
            (Start | Opened, b'{' | b'[') => Opened,
            (Opened | Between, b'"') => {
                let layer = self.layer + 1;
                self.inner =
                    (layer < MAX_LAYERS).then(|| Box::new(Self { layer, ..Self::default() }));
                InString
            }
            (Between, _) if b"{}[],:0123456789+-.Eaeflnrstu".contains(&byte) => Between,
            _ => Plain,
        };
    }

    fn pass_inward(&mut self, byte: u8) -> State {
        if let Some(inner) = &mut self.inner {
            inner.step(byte);
        }
        State::InString
    }
}
