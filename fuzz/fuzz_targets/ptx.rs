//! Parses, decodes, runs and rewrites. `crates/emulator/tests/sample.ptx` is a good seed.
#![no_main]

#[path = "../../crates/emulator/tests/common/mod.rs"]
mod common;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    common::run_main(&common::fatbin(text));
    let text = String::from_utf8_lossy(text).into_owned();
    if let Ok(module) = cuwhy_ptx::parse(&text) {
        _ = cuwhy_ptx::rewrite::rewrite(&[module], "main", Default::default());
    }
});
