//! Compiles the libraries that the executable carries: the black box in its two builds, and the tracer.
//!
//! Cargo cannot give one crate its own panic strategy, and code inside the job must be optimised in every
//! profile. So each is built by a Cargo of its own. That gets a manifest with only what the libraries depend on: with
//! the workspace's, it would want packages that `cargo install` has not downloaded.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Before glibc 2.34, those two hold the functions that the black box calls. NCCL closes its plugins, and the black
/// box is one.
const BARE: &[&str] = &[
    "-Clink-arg=-nostartfiles",
    "-Clink-arg=-Wl,-z,nodelete,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0",
];
/// CUPTI keeps its callbacks, so it must never be unloaded.
const KEPT: &[&str] = &["-Clink-arg=-Wl,-z,nodelete,-soname,libcupti_collector.so"];

/// Without its feature `std`, `libc` would link glibc, and so tie each symbol to this machine's version of it.
const MANIFEST: &str = r#"
[lib]
name = "gpuwhy"
crate-type = ["cdylib"]
path = "source/lib.rs"

[features]
tracing = []

[dependencies]
gpuwhy-ring = { path = "../ring" }
libc = { version = "=LIBC_VERSION", features = ["std"] }

[workspace]

[profile.release]
codegen-units = 1
lto = true
strip = "debuginfo"
"#;

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    package(&out, "ring", "[lib]\npath = \"source/lib.rs\"\n[workspace]\n");
    let manifest = MANIFEST.replace("LIBC_VERSION", &locked_libc());
    let black_box = package(&out, "blackbox", &format!("{manifest}panic = \"abort\"\n"));
    build(&out, "blackbox", &black_box, "", BARE);
    build(&out, "tracing", &black_box, "tracing", BARE);
    build(&out, "tracer", &package(&out, "tracer", &manifest), "", KEPT);
}

/// The workspace pins it too, so the outer build has downloaded this version even without `--locked`.
fn locked_libc() -> String {
    // The pin changes with it, and much more rarely than the lock file does.
    println!("cargo::rerun-if-changed=../../Cargo.toml");
    let lock = fs::read_to_string("../../Cargo.lock").expect("the workspace has a lock file");
    let mut entry = lock.lines().skip_while(|line| *line != r#"name = "libc""#);
    entry.nth(1).and_then(|line| line.split('"').nth(1)).expect("it has a version of libc").into()
}

/// Gives the manifest of a package that has the source of one of our crates.
fn package(out: &Path, name: &str, rest: &str) -> PathBuf {
    let (folder, source) = (out.join("packages").join(name), format!("../{name}/src"));
    println!("cargo::rerun-if-changed={source}");
    // Its lock file goes too, since that may name another version of `libc`.
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).expect("OUT_DIR can be written");
    let source = fs::canonicalize(source).expect("the crate is there");
    std::os::unix::fs::symlink(source, folder.join("source")).expect("OUT_DIR can be written");
    let manifest = format!("[package]\nname = \"gpuwhy-{name}\"\nedition = \"2024\"\n{rest}");
    fs::write(folder.join("Cargo.toml"), manifest).expect("OUT_DIR can be written");
    folder.join("Cargo.toml")
}

fn build(out: &Path, name: &str, manifest: &Path, features: &str, options: &[&str]) {
    let target = env::var("TARGET").expect("Cargo sets TARGET");
    let mut cargo = Command::new(env::var_os("CARGO").expect("Cargo sets CARGO"));
    cargo.args(["rustc", "--release", "--offline", "--target", &target, "--features", features]);
    cargo.arg("--manifest-path").arg(manifest).arg("--").args(options);
    cargo.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    // The outer build's flags, profiles and lints are not for code inside the job, and its folder is locked.
    let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in inherited.filter(|name| name.starts_with("CARGO_PROFILE_")) {
        cargo.env_remove(name);
    }
    // All three libraries have one file name, so each needs a folder of its own.
    let folder = out.join("target").join(name);
    cargo
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env("RUSTC_WORKSPACE_WRAPPER", "");
    // Debuggers and C++ exceptions unwind through the wrappers.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-unwind-tables=yes");
    assert!(cargo.status().expect("Cargo runs").success(), "cannot compile {name}");

    let bytes =
        fs::read(folder.join(target).join("release/libgpuwhy.so")).expect("Cargo has written the library");
    fs::write(out.join(format!("{name}.so")), &bytes).expect("OUT_DIR can be written");
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
}
