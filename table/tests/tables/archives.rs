//! A compressed table reads as the plain one does, and no archive is unpacked into memory.

use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

const TABLE: &[u8] = b"time,sym,price\n1767225600000,ZZZ,1.5";

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut out = ZipWriter::new(io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        out.start_file(*name, SimpleFileOptions::default()).unwrap();
        out.write_all(bytes).unwrap();
    }
    out.finish().unwrap().into_inner()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[test]
fn gzip_and_zstd_in_parts_or_padded() {
    let (plain, (first, rest)) = (read(TABLE, &options()).good(), TABLE.split_at(20));
    for bytes in [
        zstd(TABLE),
        [zstd(first), zstd(rest)].concat(),
        [gzip(TABLE), vec![0; 70_000]].concat(),
        [gzip(first), vec![0; 9], gzip(rest)].concat(),
    ] {
        assert_eq!(read(&bytes, &options()).good(), plain);
        assert_eq!(read_as(&bytes, &options(), true).good(), plain);
    }
    read([gzip(TABLE), b"\0\0 and some other bytes".into()].concat(), &options())
        .fails(&["cannot read"]);
    read(&zstd(TABLE)[..30], &options()).fails(&["cannot read"]);
    read(gzip(&gzip(&gzip(TABLE))), &options()).fails(&["unpack it"]);
}

#[test]
fn a_zip_must_hold_one_table() {
    let plain = read(TABLE, &options()).good();
    for files in [
        &[("t", TABLE)][..],
        &[("a/", b""), ("a/t.csv", TABLE), ("__MACOSX/a/._t.csv", b"x")],
        &[("t.csv.gz", &gzip(TABLE))],
    ] {
        assert_eq!(read(zip(files), &options()).good(), plain);
    }
    let with_report = zip(&[("report.txt", b"fine"), ("t.CSV", TABLE)]);
    assert_eq!(read(&with_report, &options()).noting("report.txt").good(), plain);
    read_as(&with_report, &options(), true).fails(&["save it as a file"]);
    read(zip(&[("a.csv", TABLE), ("b.csv", TABLE)]), &options()).fails(&["2 files", "b.csv"]);
    read(zip(&[("[Content_Types].xml", b"")]), &options()).fails(&["workbook"]);
    read(zip(&[]), &options()).fails(&["no file"]);
}

#[test]
fn damage_to_a_zips_table_is_noticed() {
    let mut out = ZipWriter::new(io::Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    out.start_file("t.csv", stored).unwrap();
    out.write_all(TABLE).unwrap();
    let mut bytes = out.finish().unwrap().into_inner();
    let at = bytes.windows(3).position(|it| it == b"1.5").unwrap();
    bytes[at] = b'2';
    read(bytes, &options()).fails(&["cannot read", "checksum"]);
}

/// The same compressed part, again and again.
struct Endless(io::Cursor<Vec<u8>>);

impl Read for Endless {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.0.position() == self.0.get_ref().len() as u64 {
            self.0.set_position(0);
        }
        self.0.read(out)
    }
}

#[test]
fn an_archive_that_never_ends_gives_its_rows_as_they_come_or_is_refused() {
    for pack in [gzip, zstd] {
        let open = |again: &[u8]| {
            let endless = Endless(io::Cursor::new(pack(&again.repeat(10_000))));
            TableFile::open(io::Cursor::new(pack(b"a,b\n1,2\n")).chain(endless), &options())
                .unwrap()
        };
        let table = open(b"1,2\n");
        let schema = Schema::from_first_rows(&table, &options()).unwrap();
        let mut messages = Messages::new(table, schema, &options(), 100).unwrap();
        assert!((0..100_000).all(|_| matches!(messages.read(), Ok(Next::Message))));
        let error = Schema::scan(open(b"x"), &options()).unwrap_err();
        assert!(error.to_string().contains("over 16 MiB"), "{error}");
    }
}
