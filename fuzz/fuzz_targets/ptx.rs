//! Parses, decodes and runs. `crates/emulator/tests/sample.ptx` is a good seed.
#![no_main]

#[path = "../../crates/emulator/tests/common/mod.rs"]
mod common;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    common::run_main(&common::fatbin(text));
});
