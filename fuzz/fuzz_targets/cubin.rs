//! A cubin as the compiler writes it, with lanes spread over its first functions.
#![no_main]

use std::cell::Cell;

use gpuwhy_cubin::{BlockState, Launch, LookBuilder, RawLanes};

const FUNCTIONS: u64 = 4;
const SPACING: u64 = 1 << 20;

/// Registers and shared memory that all hold one word.
struct Filled(u64);

impl BlockState for Filled {
    fn register(&mut self, _: u8, _: u32, _: u8) -> Option<u32> {
        Some(self.0 as u32)
    }

    fn uniform_register(&mut self, _: u8, _: u8) -> Option<u32> {
        Some((self.0 >> 32) as u32)
    }

    fn shared(&mut self, _: u32) -> Option<u64> {
        Some(self.0)
    }
}

libfuzzer_sys::fuzz_target!(|image: &[u8]| {
    let mut builder = LookBuilder::new();
    let device = builder.add_device(Default::default());
    let next = Cell::new(SPACING);
    let address_of = |_: &str| Some(next.replace(next.get() + SPACING));
    if builder.add_unrelocated_image(device, image, &address_of).is_err() {
        return;
    }
    let mut state = Filled(image.last_chunk().map_or(0, |word| u64::from_le_bytes(*word)));
    for entry in (1..=FUNCTIONS).map(|function| function * SPACING) {
        let kernel = builder.add_kernel(device, Launch { entry: Some(entry), ..Launch::default() });
        let pc = |warp| entry + 32 * u64::from(warp) + 16 * (image.len() as u64 % 2);
        let lanes =
            (0..32).map(|warp| RawLanes { warp, mask: u32::MAX, pc: pc(warp), ..RawLanes::default() });
        builder.add_block(kernel, [0; 3], &lanes.collect::<Vec<_>>(), &mut state);
    }
    gpuwhy_fuzz::check(&builder.finish(&mut gpuwhy_fuzz::source));
});
