//! Compiles the libraries that the executable carries: the black box in its two builds, and the tracer.
//!
//! Cargo cannot give one crate its own panic strategy, and code inside the job must be optimised in every
//! profile. These crates depend on nothing but the ring, so a few runs of rustc do.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let ring = |panic: &str| {
        let ring = out.join(format!("libgpuwhy_ring_{panic}.rlib"));
        compile(
            "ring",
            &ring,
            &["--crate-type=rlib", "--crate-name=gpuwhy_ring", &format!("-Cpanic={panic}")],
        );
        [format!("--extern=gpuwhy_ring={}", ring.display()), format!("-Cpanic={panic}")]
    };
    let library = |name: &str, source: &str, ring: &[String; 2], options: &[&str]| {
        let file = out.join(format!("{name}.so"));
        let common =
            ["--crate-type=cdylib", "--crate-name=gpuwhy", "-Clto", "-Cstrip=debuginfo", &ring[0], &ring[1]];
        compile(source, &file, &[&common, options].concat());
        let mut hasher = DefaultHasher::new();
        hasher.write(&fs::read(&file).expect("rustc has written the library"));
        println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
    };
    // Before glibc 2.34, those two hold the functions that the black box calls. NCCL closes its plugins, and
    // the black box is one.
    let bare = [
        "-Clink-arg=-nostartfiles",
        "-Clink-arg=-Wl,-z,nodelete,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0",
    ];
    let tracing = [bare[0], bare[1], r#"--cfg=feature="tracing""#];
    // CUPTI keeps its callbacks, so it must never be unloaded.
    let kept = ["-Clink-arg=-Wl,-z,nodelete,-soname,libcupti_collector.so"];
    let aborting = ring("abort");
    thread::scope(|scope| {
        scope.spawn(|| library("blackbox", "blackbox", &aborting, &bare));
        scope.spawn(|| library("tracing", "blackbox", &aborting, &tracing));
        library("tracer", "tracer", &ring("unwind"), &kept);
    });
}

fn compile(name: &str, output: &Path, options: &[&str]) {
    let source = format!("../{name}/src");
    println!("cargo::rerun-if-changed={source}");
    let status = Command::new(env::var_os("RUSTC").expect("Cargo sets RUSTC"))
        .arg(format!("{source}/lib.rs"))
        .args(["--edition=2024", "-Copt-level=3", "-Ccodegen-units=1"])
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
