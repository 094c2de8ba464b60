//! Cuts a text of any length into overlapping windows of tokens that a model can take.

use std::ops::Range;

use candle_core::{Device, Tensor};
use tokenizers::Tokenizer;

use super::ModelError;

/// What these models were trained on, even where their positions go further.
const MAX_WINDOW_TOKENS: usize = 512;
/// A window shares this fraction of itself with the next.
const OVERLAP_DIVISOR: usize = 8;
/// The tokenizer takes some hundred bytes of memory for each byte of text.
const MAX_PIECE_BYTES: usize = 16 * 1024;

pub struct Windows {
    tokenizer: Tokenizer,
    first: u32,
    last: u32,
    /// Without `first` and `last`.
    length: usize,
}

pub struct Window<'a> {
    /// A batch of one: `[CLS]`, then `tokens`, then `[SEP]`.
    pub ids: Tensor,
    pub tokens: &'a [Token],
    /// The tokens that no other window sees with more context.
    pub own: Range<usize>,
}

pub struct Token {
    id: u32,
    /// In bytes of the text.
    pub range: Range<usize>,
    pub starts_word: bool,
}

impl Windows {
    pub fn new(mut tokenizer: Tokenizer, positions: Option<usize>) -> tokenizers::Result<Self> {
        tokenizer.with_padding(None).with_truncation(None)?;
        // A `[SEP]` in the text is only text.
        tokenizer.set_encode_special_tokens(true);
        let id = |name| tokenizer.token_to_id(name).ok_or(format!("its tokenizer has no {name}"));
        let (first, last) = (id("[CLS]")?, id("[SEP]")?);
        let length = positions.unwrap_or(MAX_WINDOW_TOKENS).clamp(3, MAX_WINDOW_TOKENS) - 2;
        Ok(Self { tokenizer, first, last, length })
    }

    /// An empty text has one empty window.
    pub fn each(
        &self,
        text: &str,
        mut visit: impl FnMut(Window) -> Result<(), ModelError>,
    ) -> Result<(), ModelError> {
        let margin = self.length / OVERLAP_DIVISOR / 2;
        let (mut tokens, mut read, mut own_start) = (Vec::new(), 0, 0);
        loop {
            while tokens.len() <= self.length && read < text.len() {
                read = self.read_piece(text, read, &mut tokens)?;
            }
            let is_last = tokens.len() <= self.length;
            let window = &tokens[..tokens.len().min(self.length)];
            let ids = [self.first]
                .into_iter()
                .chain(window.iter().map(|token| token.id))
                .chain([self.last]);
            let ids = Tensor::from_iter(ids, &Device::Cpu)?.unsqueeze(0)?;
            let own = own_start..window.len() - if is_last { 0 } else { margin };
            visit(Window { ids, tokens: window, own })?;
            if is_last {
                return Ok(());
            }
            tokens.drain(..self.length - 2 * margin);
            own_start = margin;
        }
    }

    /// Returns where the piece ends, which is at white space if there is any.
    fn read_piece(
        &self,
        text: &str,
        start: usize,
        tokens: &mut Vec<Token>,
    ) -> Result<usize, ModelError> {
        let mut piece = &text[start..text.floor_char_boundary(start + MAX_PIECE_BYTES)];
        if start + piece.len() < text.len() {
            piece = &piece
                [..piece.rfind(char::is_whitespace).filter(|&at| at > 0).unwrap_or(piece.len())];
        }
        let encoding = self
            .tokenizer
            .encode(piece, false)
            .map_err(|cause| ModelError::Run(cause.to_string()))?;
        let words = encoding.get_word_ids();
        let all = encoding.get_ids().iter().zip(encoding.get_offsets()).enumerate();
        tokens.extend(all.map(|(index, (&id, &(from, to)))| Token {
            id,
            range: start + from..start + to,
            starts_word: index == 0 || words[index] != words[index - 1],
        }));
        Ok(start + piece.len())
    }
}
