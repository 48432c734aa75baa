//! Recognises a file by its first bytes, and decompresses gzip, zstd, or a zip that holds one table.
//! Each is read as a stream, so memory does not depend on how far it expands.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use flate2::bufread::GzDecoder;
use self_cell::{MutBorrow, self_cell};
use zip::ZipArchive;
use zip::read::ZipFile;

use super::Error;
use crate::cell::quote;

pub(super) type Source = Box<dyn Read + Send>;

/// A zip may hold a gzip. An archive that holds itself goes no further.
const MAX_LAYERS: usize = 2;
const MAX_ZIP_ENTRIES: usize = 1000;
const BUFFER_BYTES: usize = 64 << 10;

const TABLE_EXTENSIONS: [&str; 6] = ["csv", "tsv", "psv", "json", "jsonl", "ndjson"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Magic {
    Gzip,
    Zstd,
    Zip,
    Parquet,
    ArrowFile,
    ArrowStream,
    /// With what it is, and what to do about it.
    Unsupported(&'static str),
}

const MAGICS: [(&[u8], Magic); 16] = [
    (b"\x1f\x8b", Magic::Gzip),
    (b"\x28\xb5\x2f\xfd", Magic::Zstd),
    // A skippable frame, with which pzstd begins.
    (b"\x50\x2a\x4d\x18", Magic::Zstd),
    (b"PK\x03\x04", Magic::Zip),
    (b"PK\x05\x06", Magic::Zip),
    (b"PAR1\x15", Magic::Parquet),
    (b"ARROW1\0\0", Magic::ArrowFile),
    (b"\xff\xff\xff\xff", Magic::ArrowStream),
    (b"\xd0\xcf\x11\xe0", Magic::Unsupported(WORKBOOK)),
    (b"\xff\x01\0\0", Magic::Unsupported("a kdb+ log; pass --format kdb")),
    (b"\xfd7zXZ", Magic::Unsupported("compressed with xz; pipe it through `xz -dc`")),
    (b"BZh91", Magic::Unsupported("compressed with bzip2; pipe it through `bzip2 -dc`")),
    (b"\x04\x22\x4d\x18", Magic::Unsupported("compressed with LZ4; pipe it through `lz4 -dc`")),
    (b"7z\xbc\xaf", Magic::Unsupported("a 7z archive; unpack it")),
    (b"PARE\x15", Magic::Unsupported("an encrypted Parquet file; save it without encryption")),
    (b"\xff\xfe\0\0", Magic::Unsupported("in UTF-32; pipe it through `iconv -f UTF-32 -t UTF-8`")),
];
const WORKBOOK: &str = "a workbook; save the sheet as CSV";

fn recognise(start: &[u8]) -> Option<Magic> {
    MAGICS.iter().find(|it| start.starts_with(it.0)).map(|it| it.1)
}

/// Whether a file that begins so is known not to be plain text.
pub fn is_binary(start: &[u8]) -> bool {
    recognise(start).is_some()
}

/// A file's contents, from their start.
pub struct Decompressed {
    pub source: Source,
    pub was_compressed: bool,
    /// What a zip had beside its table.
    pub note: Option<String>,
    pub(super) magic: Option<Magic>,
    pub(super) start: Vec<u8>,
    /// The same bytes, if they can be read in any order.
    file: Option<File>,
}

impl Decompressed {
    /// `file` has the same bytes as `source`, for the formats whose index is at their end. A `source`
    /// with no data yet may return `WouldBlock`.
    pub fn open(mut source: Source, mut file: Option<File>) -> Result<Self, Error> {
        let mut note = None;
        for layer in 0..=MAX_LAYERS {
            let start = first_bytes(&mut source).map_err(Error::Read)?;
            let (magic, was_compressed) = (recognise(&start), layer > 0);
            source = Box::new(Cursor::new(start.clone()).chain(source));
            let mut this = Self { source, was_compressed, note, magic, start, file };
            (source, note) = match magic {
                Some(Magic::Gzip) => (Box::new(Gunzip::new(this.source)) as Source, this.note),
                Some(Magic::Zstd) => (
                    Box::new(zstd::Decoder::new(this.source).map_err(Error::Read)?) as _,
                    this.note,
                ),
                Some(Magic::Zip) => open_zip(this.take_file("a zip archive or a workbook")?)?,
                _ => return Ok(this),
            };
            file = None;
        }
        Err(Error::Content(format!(
            "it is compressed more than {MAX_LAYERS} times over; unpack it"
        )))
    }

    pub(super) fn take_file(&mut self, what: &str) -> Result<File, Error> {
        let advice = if self.was_compressed { "unpack it" } else { "save it as a file" };
        self.file.take().ok_or_else(|| {
            Error::Content(format!(
                "it is {what}, whose index is at its end; {advice}, and import that"
            ))
        })
    }
}

/// A slow pipe's first line may be short, so this reads no more than it must.
fn first_bytes(source: &mut Source) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    Blocking(&mut *source).take(5).read_to_end(&mut start)?;
    if start == b"ARROW" {
        Blocking(source).take(3).read_to_end(&mut start)?;
    }
    Ok(start)
}

/// Reads again whenever there is no data yet. The source does the waiting.
pub(super) struct Blocking<R>(pub R);

impl<R: Read> Read for Blocking<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(out) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}

/// Reads one gzip member after another. Like `gzip`, it allows zeros after them, with which tapes and
/// some transfers pad a file.
struct Gunzip(GzDecoder<Box<dyn BufRead + Send>>);

impl Gunzip {
    fn new(source: Source) -> Self {
        Self(GzDecoder::new(Box::new(BufReader::with_capacity(BUFFER_BYTES, source))))
    }
}

impl Read for Gunzip {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(out)?;
            if length > 0 || out.is_empty() {
                return Ok(length);
            }
            let input = self.0.get_mut();
            match input.fill_buf()? {
                [] => return Ok(0),
                rest @ [0, ..] => {
                    let zeros = rest.iter().take_while(|it| **it == 0).count();
                    input.consume(zeros);
                }
                _ => self.0 = GzDecoder::new(std::mem::replace(input, Box::new(io::empty()))),
            }
        }
    }
}

type Entry<'a> = ZipFile<'a, BufReader<File>>;

self_cell!(
    struct OpenEntry {
        owner: MutBorrow<ZipArchive<BufReader<File>>>,
        #[not_covariant]
        dependent: Entry,
    }
);

impl Read for OpenEntry {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.with_dependent_mut(|_, entry| entry.read(out))
    }
}

fn open_zip(file: File) -> Result<(Source, Option<String>), Error> {
    let unreadable = |error| {
        Error::Content(format!("cannot read it as a zip: {error}; unpack it with another program"))
    };
    let archive =
        ZipArchive::new(BufReader::with_capacity(BUFFER_BYTES, file)).map_err(unreadable)?;
    if archive.len() > MAX_ZIP_ENTRIES {
        return Err(Error::Content(format!(
            "it is a zip of {} files; unpack it, and import those",
            archive.len()
        )));
    }
    let names =
        Vec::from_iter(archive.file_names_raw().map(|it| String::from_utf8_lossy(it).into_owned()));
    let (index, note) = choose_entry(&names).map_err(|it| Error::Content(format!("it is {it}")))?;
    let entry = OpenEntry::try_new(MutBorrow::new(archive), |it| it.borrow_mut().by_index(index));
    Ok((Box::new(entry.map_err(unreadable)?), note))
}

/// The only file, or else the only one that is named as a table is. Folders do not count, nor do the
/// hidden files that macOS adds.
fn choose_entry(names: &[String]) -> Result<(usize, Option<String>), String> {
    if names.iter().any(|it| it == "[Content_Types].xml" || it == "mimetype") {
        return Err(WORKBOOK.into());
    }
    let is_file = |name: &str| {
        name.rsplit('/').next().is_some_and(|it| !it.is_empty() && !it.starts_with('.'))
    };
    let is_table = |name: &str| {
        name.split('.')
            .skip(1)
            .any(|part| TABLE_EXTENSIONS.iter().any(|it| it.eq_ignore_ascii_case(part)))
            && !name.ends_with("CHECKSUM")
    };
    let files = Vec::from_iter((0..names.len()).filter(|&it| is_file(&names[it])));
    let (tables, others): (Vec<_>, Vec<_>) = files.iter().partition(|&&it| is_table(&names[it]));
    let list = |some: &[usize]| {
        Vec::from_iter(some.iter().take(10).map(|&it| quote(&names[it]))).join(", ")
    };
    match (&files[..], &tables[..]) {
        ([], _) => Err("a zip with no file in it".into()),
        (&[only], _) => Ok((only, None)),
        (_, &[table]) => {
            let note =
                format!("only {} is read from the zip, and not {}", list(&tables), list(&others));
            Ok((table, Some(note)))
        }
        _ => Err(format!(
            "a zip of {} files, such as {}; unpack it, and import those",
            files.len(),
            list(&files)
        )),
    }
}
