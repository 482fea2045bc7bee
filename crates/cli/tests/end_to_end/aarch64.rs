//! The black box for aarch64, on glibc 2.17 under qemu-user, read by this machine's watcher.
//!
//! The two clocks differ, so times mean nothing here. `scripts/check-aarch64` runs all of gpuwhy on an Arm kernel.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::job::{Job, assert_has, command, run, skip, text};
use crate::sites::assert_native_sites;
use crate::testkit::{compile, program};

struct Cross {
    compiler: String,
    sysroot: PathBuf,
    driver: PathBuf,
    black_box: PathBuf,
}

fn cross() -> Option<&'static Cross> {
    static CROSS: LazyLock<Option<Cross>> = LazyLock::new(|| {
        let tools = Path::new(&std::env::var_os("GPUWHY_TEST_TOOLS")?).join("cross");
        Command::new("qemu-aarch64").arg("--version").output().ok()?;
        tools.exists().then(|| Cross::build(&tools))
    });
    CROSS.as_ref().or_else(|| {
        skip("there is no compiler or emulator for aarch64; scripts/setup-cross installs them");
        None
    })
}

impl Cross {
    fn build(tools: &Path) -> Self {
        let compiler = tools.join("bin/aarch64-conda-linux-gnu-gcc").to_str().unwrap().to_owned();
        let flags = ["-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"];
        let driver = compile(&compiler, "libcuda.c", "aarch64/libcuda.so.1", &flags);
        let (out, rustc) = (driver.parent().unwrap(), tools.join("bin/rustc"));
        let succeed = |command: &mut Command| {
            assert!(
                command.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap().status.success(),
                "{command:?}"
            )
        };
        succeed(Command::new(&rustc).args(["build.rs", "--edition=2024", "--out-dir"]).arg(out));
        let mut build = Command::new(out.join("build"));
        build.env("TARGET", "aarch64-unknown-linux-gnu").env("RUSTC_LINKER", &compiler);
        succeed(build.env("RUSTC", rustc).env("CARGO", tools.join("bin/cargo")).env("OUT_DIR", out));
        let sysroot = tools.join("aarch64-conda-linux-gnu/sysroot");
        Self { compiler, sysroot, black_box: out.join("blackbox.so"), driver }
    }

    /// The words that run a program of the test kit.
    fn words(&self, name: &str, flags: &[&str], preload: &Path) -> Vec<String> {
        let output = format!("aarch64/{name}{}", flags.concat());
        let flags = [&["-Wl,--as-needed", self.driver.to_str().unwrap(), "-ldl"], flags].concat();
        let program = compile(&self.compiler, &format!("programs/{name}.c"), &output, &flags);
        let [sysroot, folder, preload, program] =
            [&self.sysroot, self.driver.parent().unwrap(), preload, &program].map(Path::display);
        let variables = format!("LD_LIBRARY_PATH={folder},LD_PRELOAD={preload}");
        ["qemu-aarch64", "-L", &sysroot.to_string(), "-E", &variables, &program.to_string()]
            .map(Into::into)
            .into()
    }

    fn run(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = run("", &[]);
        command.args(self.words(name, flags, &self.black_box));
        command
    }

    fn complete(&self, name: &str, flags: &[&str]) -> Job {
        let (job, status) = Job::complete(&mut self.run(name, flags));
        assert!(status.success(), "{status}: {}", job.read("stderr"));
        job
    }
}

#[test]
fn every_call_is_recorded_as_on_this_machine() {
    let Some(cross) = cross() else { return };
    let calls = |job: Job| {
        let keys = ["function", "kernel", "grid", "block", "stream", "bytes", "result", "at"];
        let calls = job.calls().into_iter().map(|call| keys.map(|key| call[key].to_string()));
        let mut calls: Vec<_> = calls.collect();
        calls.sort();
        calls
    };
    let expected = calls(Job::complete(&mut run("", &[&program("calls")])).0);
    assert!(expected.len() > 20);
    assert_eq!(calls(cross.complete("calls", &[])), expected);
}

#[test]
fn dlsym_finds_and_misses_what_it_would_have() {
    let Some(cross) = cross() else { return };
    let words = cross.words("lookups", &[], "".as_ref());
    let alone = text(&command(&words[0]).args(&words[1..]).output().unwrap().stdout);
    assert_has(&alone, &["driver cuLaunchKernel: found 1"]);
    assert_eq!(cross.complete("lookups", &[]).read("stdout"), alone);
}

#[test]
fn a_launch_is_traced_through_frames_of_every_shape() {
    let Some(cross) = cross() else { return };
    for flags in [&["-O0"][..], &["-O2", "-mbranch-protection=pac-ret"], &["-O2", "-fomit-frame-pointer"]] {
        assert_native_sites(&cross.complete("native_sites", flags));
    }
}

/// Which kernel is to blame follows from the calls' times, so that is left to `scripts/check-aarch64`.
#[test]
fn the_call_in_which_a_thread_hangs_is_seen() {
    let Some(cross) = cross() else { return };
    let verdict: Value = Job::start(cross.run("hang", &[]).arg("sync")).event("stall");
    assert_has(verdict, &["cuStreamSynchronize"]);
}

#[test]
fn nothing_is_read_beyond_a_fibers_stack() {
    let Some(cross) = cross() else { return };
    assert_eq!(cross.complete("stress/fiber", &["-O2"]).read("stdout"), "done\n");
}
