//! A function's symbol, whose name must come out short.
#![no_main]

libfuzzer_sys::fuzz_target!(|symbol: &str| {
    assert!(gpuwhy_cubin::readable_name(symbol).chars().count() <= 200);
});
