//! Compiles the black box, which the executable carries.
//!
//! Cargo cannot give one crate its own panic strategy, and the black box must be optimised and free of `std`
//! in every profile. It and the ring have no other dependencies, so two runs of rustc do.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let (ring, library) = (out.join("libgpuwhy_ring.rlib"), out.join("libgpuwhy.so"));
    compile("ring", &ring, &["--crate-type=rlib", "--crate-name=gpuwhy_ring"]);
    compile(
        "blackbox",
        &library,
        &[
            "--crate-type=cdylib",
            "--crate-name=gpuwhy",
            &format!("--extern=gpuwhy_ring={}", ring.display()),
            "-Clto",
            "-Cstrip=debuginfo",
            "-Clink-arg=-nostartfiles",
            // Before glibc 2.34, these hold the functions that it calls.
            "-Clink-arg=-Wl,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0",
        ],
    );
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&library).expect("rustc has written the library"));
    println!("cargo::rustc-env=BLACK_BOX_HASH={:016x}", hasher.finish());
}

fn compile(name: &str, output: &Path, options: &[&str]) {
    let source = format!("../{name}/src");
    println!("cargo::rerun-if-changed={source}");
    let status = Command::new(env::var_os("RUSTC").expect("Cargo sets RUSTC"))
        .arg(format!("{source}/lib.rs"))
        .args(["--edition=2024", "-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"])
        // Debuggers and C++ exceptions unwind through the wrappers.
        .arg("-Cforce-unwind-tables=yes")
        .arg(format!("--target={}", env::var("TARGET").expect("Cargo sets TARGET")))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(options)
        .arg("-o")
        .arg(output)
        .status()
        .expect("rustc runs");
    assert!(status.success(), "cannot compile {source}");
}
