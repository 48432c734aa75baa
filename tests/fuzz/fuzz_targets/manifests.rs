//! Fuzzes the reader of an archive's manifests, with edits of a sound one. One that is accepted must
//! name only files inside the archive, and be written and read back unchanged.

#![no_main]

use std::path::{Component, Path};

use libfuzzer_sys::arbitrary::Unstructured;
use tp_fuzz::edits::edit;
use tp_table::archive::Part;

const SOUND: &str = r#"{"version":1,"date":"2026-01-15","streamId":"1f",
"spans":[{"epoch":"2a","first":1,"last":9}],"holes":[{"first":3,"last":3}],
"earliest":"1969-12-31T23:59:59.999999999Z","latest":"2026-01-15T21:00:00.000000000Z",
"files":[{"table":"_messages","rows":2,"topic":null,"columns":[]},{"table":"trade","rows":7,"topic":"t.{sym}",
"columns":[{"name":"sym","type":"symbol"},{"name":"px","type":"decimal(9,2)"}]}]}"#;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut input, mut bytes) = (Unstructured::new(data), SOUND.as_bytes().to_vec());
    for _ in 0..input.int_in_range(0..=4).unwrap_or(0) {
        let _ = edit(&mut input, &mut bytes);
    }
    match Part::decode(&bytes) {
        Err(_) => assert_ne!(bytes, SOUND.as_bytes()),
        Ok(part) => {
            for path in part.files.iter().map(|file| part.file_path(Path::new(""), file)) {
                let parts = Vec::from_iter(path.components());
                assert!(matches!(parts[..], [Component::Normal(_), _, _]), "{path:?}");
            }
            assert_eq!(Part::decode(part.encode().as_bytes()), Ok(part));
        }
    }
});
