//! A GPU core dump, compressed or not, from its bytes to the table of groups.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(look) = gpuwhy_cubin::read_core(file, &mut gpuwhy_fuzz::source) {
        assert!(gpuwhy_cubin::is_core(file));
        gpuwhy_fuzz::check(&look);
    }
});
