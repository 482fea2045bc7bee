//! One libFuzzer program for all targets. `FUZZ_TARGET` chooses one, and `scripts/fuzz` runs each in turn.
#![no_main]

mod borrowed;
mod bundle;
mod check;
mod findings;
mod json;
mod seeds;
mod targets;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

// The borrowed files find these at the root of their own crates.
use borrowed::{arch, ask, sys, values};
use targets::{Input, TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

/// A folder that only this run uses.
static SCRATCH: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("FUZZ_SCRATCH").expect("FUZZ_SCRATCH names a folder").into());

/// For the readers that take a path.
fn as_file(bytes: &[u8]) -> String {
    let path = SCRATCH.join("input");
    std::fs::write(&path, bytes).unwrap();
    path.display().to_string()
}

/// With `FUZZ_SEED`, it makes a folder of seeds there for each target, and ends.
fn begin() {
    if let Some(corpus) = std::env::var_os("FUZZ_SEED") {
        for target in TARGETS {
            let folder = Path::new(&corpus).join(target.name);
            std::fs::create_dir_all(&folder).unwrap();
            let seeds = (target.seeds)();
            assert!(!seeds.is_empty(), "{} has no seed", target.name);
            for (index, seed) in seeds.iter().enumerate() {
                std::fs::write(folder.join(format!("seed-{index}")), seed).unwrap();
            }
        }
        std::process::exit(0);
    }
    findings::catch_panics();
}

libfuzzer_sys::fuzz_target!(init: begin(), |input: &[u8]| findings::watch(input, TARGET.read));

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let random = &mut fastrand::Rng::with_seed(seed.into());
    let changed = match TARGET.input {
        Input::Bytes => None,
        Input::Json => json::mutate(&data[..size], random),
        Input::Files => bundle::mutate(&data[..size], random),
    };
    match changed.filter(|changed| changed.len() <= most) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});
