#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(core) = cuwhy_debuginfo::CoreFile::parse(bytes) {
        core.registers
            .iter()
            .for_each(|&address| _ = core.bytes_at(address));
        core.auxiliary(3);
    }
});
