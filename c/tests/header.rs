//! Checks that `include/tpo.h` is what cbindgen makes of the source.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let (path, mut generated) = (root.join("include/tpo.h"), Vec::new());
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let advice = "tpo.h is out of date; run `UPDATE_HEADER=1 cargo test --package tp-c`";
    assert!(fs::read(path).unwrap() == generated, "{advice}");
}
