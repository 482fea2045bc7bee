//! Which `libnvperf_host.so` CUPTI gets, on real files and with the libraries of two wheels.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use gpuwhy_tracer::pc::nvperf::{NAME, Outcome, decide, pin};

struct Tree(tempfile::TempDir);

impl Tree {
    /// With its folder made.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().canonicalize().unwrap().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn file(&self, name: &str) -> PathBuf {
        fs::write(self.path(name), "the same bytes").unwrap();
        self.path(name)
    }
}

fn never(path: &Path) -> Result<(), String> {
    panic!("{} was loaded", path.display())
}

#[test]
fn each_outcome_follows_from_the_files() {
    let tree = Tree(tempfile::tempdir().unwrap());
    let cupti = tree.file("wheel/libcupti.so.13");
    assert_eq!(decide(None, None, never), Outcome::Unchecked);
    assert_eq!(decide(Some(&cupti), None, never), Outcome::NoSibling);
    let (sibling, copy) = (tree.file("wheel/libnvperf_host.so"), tree.file("toolkit/libnvperf_host.so"));
    assert_eq!(decide(Some(&cupti), None, |_| Ok(())), Outcome::Pinned(sibling.clone()));
    assert_eq!(decide(Some(&cupti), None, |_| Err("no".into())), Outcome::PinFailed("no".into()));

    let (hard, soft) = (tree.path("hard/libnvperf_host.so"), tree.path("soft"));
    fs::hard_link(&sibling, &hard).unwrap();
    symlink("wheel", &soft).unwrap();
    for same in [sibling.clone(), hard, soft.join(NAME)] {
        assert_eq!(decide(Some(&cupti), Some(&same), never), Outcome::Matched);
    }
    for loaded in [copy, tree.path("deleted/libnvperf_host.so")] {
        let outcome = decide(Some(&cupti), Some(&loaded), never);
        assert!(outcome.refusal().is_some());
        assert_eq!(outcome, Outcome::Mismatched { loaded, sibling: sibling.clone() });
    }
}

#[test]
fn a_farm_of_links_is_searched_before_the_real_folder() {
    let tree = Tree(tempfile::tempdir().unwrap());
    let (real, linked) = (tree.file("store/libnvperf_host.so"), tree.path("farm/libcupti.so.13"));
    symlink(tree.file("store/libcupti.so.2025.3.1"), &linked).unwrap();
    let pinned = || decide(Some(&linked), None, |_| Ok(()));
    assert_eq!(pinned(), Outcome::Pinned(real.clone()));
    symlink("nowhere", tree.path("farm/libnvperf_host.so")).unwrap();
    assert_eq!(pinned(), Outcome::Pinned(real));
    let beside = tree.file("farm/nowhere").with_file_name(NAME);
    assert_eq!(pinned(), Outcome::Pinned(beside));
}

/// A library cannot be unloaded, so each case runs this test again in a process of its own.
#[test]
fn the_name_leads_to_the_wheels_own_copy_whatever_is_on_the_path() {
    const CHILD: &str = "GPUWHY_TEST_PIN";
    if let Some(cupti) = env::var_os(CHILD) {
        let outcome = pin(Some(cupti.as_ref())).code().word();
        // SAFETY: CUPTI loads it in just this way.
        let _by_name = unsafe { libloading::Library::new(NAME) }.unwrap();
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let mut copies: Vec<_> = maps.split_whitespace().filter(|word| word.ends_with(NAME)).collect();
        copies.dedup();
        return println!("\n{outcome} {}", copies.join(" "));
    }
    let Some(tools) = env::var_os("GPUWHY_TEST_TOOLS") else {
        return std::io::stderr().write_all(b"SKIPPED: GPUWHY_TEST_TOOLS does not name the tools\n").unwrap();
    };
    let wheel = |name| Path::new(&tools).join("cupti/nvidia").join(name).join("lib").canonicalize().unwrap();
    let wheels = [(wheel("cuda_cupti"), "libcupti.so.12"), (wheel("cu13"), "libcupti.so.13")];
    for ((own, cupti), (other, _)) in [(&wheels[0], &wheels[1]), (&wheels[1], &wheels[0])] {
        for (preloaded, outcome, gets) in
            [(None, "pinned", own), (Some(own), "matched", own), (Some(other), "mismatched", other)]
        {
            let mut child = Command::new(env::current_exe().unwrap());
            child
                .args(["--nocapture", "the_name_leads"])
                .env(CHILD, own.join(cupti))
                .env("LD_LIBRARY_PATH", other);
            let output =
                child.envs(preloaded.map(|folder| ("LD_PRELOAD", folder.join(NAME)))).output().unwrap();
            let said = String::from_utf8_lossy(&output.stdout);
            assert!(said.contains(&format!("\n{outcome} {}\n", gets.join(NAME).display())), "{output:?}");
        }
    }
}
