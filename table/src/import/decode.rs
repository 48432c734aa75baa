//! Turns a file's bytes into UTF-8 text, from the encoding that a byte-order mark or `--encoding`
//! names. Without either, the file must be UTF-8.

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

use super::decompress::{Decompressed, Source};
use super::error::{Error, RowError};

/// Files that were joined end to end have one at the start of each.
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What the transcoder writes in place of a malformed sequence.
const REPLACEMENT: &str = "\u{fffd}";
const ADVICE: &str = "name the file's encoding with --encoding";

/// Returns the decoded stream and the file's encoding. A byte-order mark overrides `named`. UTF-8
/// passes through unvalidated, so every row must go through [`check_row`].
pub(crate) fn open(
    file: Decompressed,
    named: Option<&'static Encoding>,
) -> Result<(Source, &'static Encoding), Error> {
    let marked = Encoding::for_bom(&file.start).map(|(marked, _)| marked);
    let encoding = marked.or(named).unwrap_or(UTF_8);
    let decoded = DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .utf8_passthru(true)
        .strip_bom(true)
        .build_with_buffer(file.source, vec![0; 64 << 10]);
    Ok((Box::new(decoded.map_err(Error::Read)?), encoding))
}

/// Returns a decoded row as text, unless the file had a malformed sequence in it. After transcoding,
/// a genuine U+FFFD cannot be told from a malformed sequence, so it is refused too.
#[inline]
pub(crate) fn check_row<'a>(
    row: &'a [u8],
    encoding: &'static Encoding,
) -> Result<&'a str, RowError> {
    let text = str::from_utf8(row).ok().filter(|it| encoding == UTF_8 || !it.contains(REPLACEMENT));
    text.ok_or_else(|| RowError::new(format_args!("it is not valid {}; {ADVICE}", encoding.name())))
}

/// Refuses a NUL in a table's first line or header. UTF-16 with no byte-order mark is often valid
/// UTF-8, with a NUL beside each ASCII character.
pub(crate) fn refuse_nul(text: &[u8], line: u64) -> Result<(), Error> {
    if text.contains(&0) {
        let cause = "it has NUL bytes, as UTF-16 with no byte-order mark does";
        return Err(Error::Content(format!("line {line}: {cause}; {ADVICE}")));
    }
    Ok(())
}

/// Makes the replacement characters in a rejected row invalid UTF-8. Otherwise they would become
/// data when the `--rejects` file is imported.
pub(crate) fn invalidate_replacements(row: &mut [u8], encoding: &'static Encoding) {
    if encoding != UTF_8 {
        let found = Vec::from_iter(memmem::find_iter(row, REPLACEMENT));
        found.into_iter().for_each(|at| row[at..at + REPLACEMENT.len()].fill(0xff));
    }
}
