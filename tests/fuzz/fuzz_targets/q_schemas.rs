//! Fuzzes the reader of q schema files. A refusal must name a line of the file, and tables that are
//! accepted must make a catalog that is stored and read back unchanged.

#![no_main]

use tp_proto::position::Position;
use tp_proto::table::{Catalog, Declared, read_q_schema};
use tp_proto::wire;

libfuzzer_sys::fuzz_target!(|script: &str| {
    match read_q_schema(script) {
        Err(error) => assert!((1..=script.split(['\n', '\r']).count()).contains(&error.line)),
        Ok(tables) => {
            let all = tables.into_iter().map(|table| Declared::new(table, Position::FIRST));
            let (catalog, mut bytes) = (Catalog::new(all.collect()).unwrap(), Vec::new());
            wire::encode_into(&catalog, &mut bytes);
            assert_eq!(wire::decode::<Catalog>(&bytes).unwrap(), catalog);
        }
    }
});
