//! Turns a file's bytes into UTF-8 text. It decompresses gzip, and transcodes from the encoding that
//! a byte-order mark or `--encoding` names. Without either, the file must be UTF-8.

use std::io::{Cursor, ErrorKind, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::memmem;

use crate::error::{Error, RowError};

pub(crate) type Source = Box<dyn Read + Send>;

/// What the transcoder writes in place of a malformed sequence.
const REPLACEMENT: &str = "\u{fffd}";
const ADVICE: &str = "name the file's encoding with --encoding";

/// The magic numbers of formats that cannot be imported, and what to do about each.
const UNSUPPORTED: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a workbook or a zip archive; save the sheet as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a workbook; save the sheet as CSV"),
    (b"\xff\x01\0\0", "a kdb+ log; pass --format kdb"),
    (b"PAR1\x15", "a Parquet file; save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`"),
    (b"\xfd7zXZ", "compressed with xz; pipe it through `xz -dc`"),
    (b"BZh91", "compressed with bzip2; pipe it through `bzip2 -dc`"),
    (b"\xff\xfe\0\0", "in UTF-32; pipe it through `iconv -f UTF-32 -t UTF-8`"),
];

/// Returns the decoded stream and the file's encoding. A byte-order mark overrides `named`. UTF-8
/// passes through unvalidated, so every row must go through [`check_row`].
pub(crate) fn open(
    mut source: Source,
    named: Option<&'static Encoding>,
) -> Result<(Source, &'static Encoding), Error> {
    let mut start = first_bytes(&mut source)?;
    if start.starts_with(b"\x1f\x8b") {
        source = Box::new(MultiGzDecoder::new(Cursor::new(start).chain(source)));
        start = first_bytes(&mut source)?;
    }
    if let Some((_, what)) = UNSUPPORTED.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(Error::Content(format!("it is {what}")));
    }
    let encoding = Encoding::for_bom(&start).map(|(marked, _)| marked).or(named).unwrap_or(UTF_8);
    let decoded = DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .utf8_passthru(true)
        .strip_bom(true)
        .build_with_buffer(Cursor::new(start).chain(source), vec![0; 64 << 10]);
    Ok((Box::new(decoded.map_err(Error::Read)?), encoding))
}

fn first_bytes(source: &mut Source) -> Result<Vec<u8>, Error> {
    let mut start = Vec::new();
    loop {
        match source.take(5 - start.len() as u64).read_to_end(&mut start) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result.map(|_| start).map_err(Error::Read),
        }
    }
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
