#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for entry in cuwhy_ptx::fatbin::entries(bytes).unwrap_or_default() {
        _ = (entry.text(), entry.register_counts());
    }
});
