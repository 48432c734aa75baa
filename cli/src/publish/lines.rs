//! Splits input into lines as people save them: a byte-order mark, CRLF and a missing final newline
//! change nothing.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A line that is over the limit. Its end may not have been read.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

/// Takes input in chunks of any size, and holds at most one line of the limit's length beyond them.
pub struct Lines {
    limit: usize,
    buffer: Vec<u8>,
    /// Where the next line starts in `buffer`.
    start: usize,
    /// How far `buffer` is known to hold no further newline.
    searched: usize,
    is_first: bool,
    has_ended: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), start: 0, searched: 0, is_first: true, has_ended: false }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.buffer.drain(..self.start);
        self.searched -= std::mem::take(&mut self.start);
        self.buffer.extend_from_slice(chunk);
    }

    /// There is no more input, so what remains is a line.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// The next whole line, without its ending.
    pub fn next(&mut self) -> Result<Option<&[u8]>, TooLong> {
        let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]);
        let end = newline.map_or(self.buffer.len(), |offset| self.searched + offset);
        let mut line = &self.buffer[self.start..end];
        if self.is_first {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if newline.is_some() {
            line = line.strip_suffix(b"\r").unwrap_or(line);
        } else if !self.has_ended || line.is_empty() {
            self.searched = end;
            // What is over may yet turn out to be a carriage return, or the start of the mark.
            let is_hopeless = line.len() > self.limit + BYTE_ORDER_MARK.len();
            return if is_hopeless { Err(TooLong) } else { Ok(None) };
        }
        let next = end + usize::from(newline.is_some());
        (self.start, self.searched, self.is_first) = (next, next, false);
        if line.len() > self.limit { Err(TooLong) } else { Ok(Some(line)) }
    }
}

/// Whether input begins with UTF-16's byte-order mark and a plain character.
pub fn looks_like_utf16(start: &[u8]) -> bool {
    matches!(start, [0xff, 0xfe, b'\t'..=b'~', 0, ..] | [0xfe, 0xff, 0, b'\t'..=b'~', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines, which must be the same wherever the chunks are cut.
    fn split(input: &str, limit: usize) -> Result<Vec<String>, TooLong> {
        let in_chunks_of = |size| {
            let (mut lines, mut found) = (Lines::new(limit), Vec::new());
            for chunk in input.as_bytes().chunks(size).map(Some).chain([None]) {
                match chunk {
                    Some(chunk) => lines.feed(chunk),
                    None => lines.end(),
                }
                while let Some(line) = lines.next()? {
                    found.push(String::from_utf8(line.to_vec()).unwrap());
                }
            }
            Ok(found)
        };
        (2..=input.len()).for_each(|size| assert_eq!(in_chunks_of(size), in_chunks_of(1)));
        in_chunks_of(1)
    }

    #[test]
    fn marks_and_line_endings_change_nothing() {
        for input in ["a\n\nb\n", "a\n\nb", "a\r\n\r\nb\r\n", "\u{feff}a\r\n\nb"] {
            assert_eq!(split(input, 1).unwrap(), ["a", "", "b"], "{input:?}");
        }
        assert!(split("", 1).unwrap().is_empty() && split("\u{feff}", 1).unwrap().is_empty());
    }

    #[test]
    fn a_mark_or_a_carriage_return_elsewhere_is_data() {
        assert_eq!(split("a\rb\r\r\n\u{feff}c\n", 9).unwrap(), ["a\rb\r", "\u{feff}c"]);
    }

    #[test]
    fn a_long_line_is_refused_before_its_end() {
        assert_eq!(split("abc\nabcd\n", 3), Err(TooLong));
        let mut lines = Lines::new(3);
        lines.feed(b"abcdefgh");
        assert_eq!(lines.next(), Err(TooLong));
    }
}
