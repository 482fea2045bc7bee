//! Compiles the library that plugins written for THAPI find in place of `libThapiSampling.so.1`.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let variable = |name| env::var_os(name).expect("Cargo sets it");
    println!("cargo::rerun-if-changed=thapi");
    let status = Command::new(variable("RUSTC"))
        .args(["thapi/lib.rs", "--edition=2024", "--crate-type=cdylib", "--crate-name=thapi"])
        .args(["-Copt-level=3", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-Clink-arg=-nostartfiles"])
        .args(["-Clink-arg=-Wl,-soname,libThapiSampling.so.1", "--target"])
        .arg(variable("TARGET"))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("thapi.so"))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "cannot compile thapi/lib.rs");
}
