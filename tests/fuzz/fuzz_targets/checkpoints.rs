//! Fuzzes recovery with a mutated checkpoint. One that fails its checksum must make no difference,
//! and one with a repaired checksum reaches the decoder of the state.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tp_fuzz::edits::edit;
use tp_fuzz::exercise::exercise;
use tp_fuzz::history::{CHECKPOINT, FILES};
use tp_fuzz::seal;
use tp_proto::position::Cursor;

static HEAD: LazyLock<Cursor> = LazyLock::new(|| exercise(&FILES).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (mut files, unsealed) = (FILES.clone(), input.ratio(1, 8)?);
    let checkpoint = files.get_mut(CHECKPOINT).unwrap();
    for _ in 0..input.int_in_range(1..=6)? {
        edit(input, checkpoint)?;
    }
    let mut sealed = checkpoint.clone();
    seal::leading_checksum(&mut sealed);
    if unsealed && sealed != *checkpoint {
        assert_eq!(exercise(&files).unwrap(), *HEAD);
    } else {
        *checkpoint = sealed;
        let _ = exercise(&files);
    }
    Ok(())
}
