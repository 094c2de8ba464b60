//! Cuts a stream of bytes into pieces of text that a client can put together again.

/// A longer line is cut, and so gains a line end on the client.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Joined {
    /// The client puts the pieces end to end.
    AsTheyAre,
    /// The client puts a newline between each two.
    ByNewlines,
}

pub struct Chunker {
    joined: Joined,
    pending: Vec<u8>,
    has_begun: bool,
}

impl Chunker {
    pub fn new(joined: Joined) -> Self {
        Self { joined, pending: Vec::new(), has_begun: false }
    }

    pub fn push(&mut self, data: &[u8]) -> Vec<String> {
        self.has_begun = true;
        self.pending.extend_from_slice(data);
        let last_line_end = data.iter().rposition(|byte| *byte == b'\n');
        match (self.joined, last_line_end) {
            (Joined::ByNewlines, Some(end)) => {
                let lines = self.take(self.pending.len() - data.len() + end + 1);
                lines.split_terminator('\n').map(String::from).collect()
            }
            (Joined::ByNewlines, None) if self.pending.len() < MAX_LINE_BYTES => Vec::new(),
            _ => Vec::from_iter(Some(self.take(self.whole())).filter(|text| !text.is_empty())),
        }
    }

    /// By newlines, output that ends in one needs a last, empty piece.
    pub fn finish(&mut self) -> Option<String> {
        let rest = self.take(self.pending.len());
        (!rest.is_empty() || (self.has_begun && self.joined == Joined::ByNewlines)).then_some(rest)
    }

    /// The length without a character that is still to be completed.
    fn whole(&self) -> usize {
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.pending.len() - if is_unfinished { tail.len() } else { 0 }
    }

    fn take(&mut self, length: usize) -> String {
        String::from_utf8_lossy(self.pending.drain(..length).as_slice()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_client_gets_the_exact_text_wherever_it_is_split() {
        for text in ["é€\n\n𝄞 end\n", "a\r\nno end", "\n"].map(str::as_bytes) {
            for (joined, glue) in [(Joined::AsTheyAre, ""), (Joined::ByNewlines, "\n")] {
                for split in 0..=text.len() {
                    let mut chunker = Chunker::new(joined);
                    let mut pieces = chunker.push(&text[..split]);
                    pieces.extend(chunker.push(&text[split..]));
                    pieces.extend(chunker.finish());
                    assert_eq!(pieces.join(glue).as_bytes(), text);
                }
            }
        }
    }

    #[test]
    fn bytes_that_are_not_text_are_replaced_and_silence_gives_nothing() {
        let mut chunker = Chunker::new(Joined::AsTheyAre);
        assert_eq!(chunker.push(b"a\xff"), ["a\u{fffd}"]);
        assert!(chunker.push(b"\xe2\x82").is_empty());
        assert_eq!(chunker.finish().unwrap(), "\u{fffd}");
        assert_eq!(Chunker::new(Joined::ByNewlines).finish(), None);
    }
}
