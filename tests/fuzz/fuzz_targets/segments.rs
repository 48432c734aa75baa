//! Fuzzes recovery and replay with segments of mutated records, mostly with repaired checksums.

#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tp_fuzz::edits::edit;
use tp_fuzz::exercise::exercise;
use tp_fuzz::history::{CHECKPOINT, FILES};
use tp_fuzz::seal;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let mut files = FILES.clone();
    if input.arbitrary()? {
        files.remove(CHECKPOINT);
    }
    let segments = files.iter_mut().filter(|(name, _)| name.ends_with(".log"));
    let mut segments: Vec<_> = segments.map(|(_, bytes)| bytes).collect();
    let segment = segments.swap_remove(input.choose_index(segments.len())?);
    let (mut parts, unsealed) = (seal::split(segment), input.ratio(1, 4)?);
    for _ in 0..input.int_in_range(0..=6)? {
        let index = input.choose_index(parts.len())?;
        edit(input, &mut parts[index])?;
    }
    let is_intact = parts == seal::split(segment);
    *segment = seal::segment(parts);
    if unsealed {
        edit(input, segment)?;
    }
    let recovered = exercise(&files);
    if is_intact && !unsealed {
        recovered.expect("sealing has spoiled a valid segment");
    }
    Ok(())
}
