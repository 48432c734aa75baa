//! Splits chunks of input into lines of limited length, ended by LF, CRLF or the end of input.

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
    has_ended: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), start: 0, searched: 0, has_ended: false }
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
        if newline.is_some() {
            line = line.strip_suffix(b"\r").unwrap_or(line);
        } else if !self.has_ended || line.is_empty() {
            self.searched = end;
            // One byte over the limit may yet turn out to be the carriage return of a CRLF.
            let is_hopeless = line.len() > self.limit + 1;
            return if is_hopeless { Err(TooLong) } else { Ok(None) };
        }
        let next = end + usize::from(newline.is_some());
        (self.start, self.searched) = (next, next);
        if line.len() > self.limit { Err(TooLong) } else { Ok(Some(line)) }
    }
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
    fn line_endings_change_nothing() {
        for input in ["a\n\nb\n", "a\n\nb", "a\r\n\r\nb\r\n"] {
            assert_eq!(split(input, 1).unwrap(), ["a", "", "b"], "{input:?}");
        }
        assert!(split("", 1).unwrap().is_empty());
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
