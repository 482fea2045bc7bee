//! Finds libcupti: the process's own, else one in the job's pip wheels, else a toolkit's.

use std::env;
use std::path::{Path, PathBuf};

pub const CHOICE: &str = "GPUWHY_CUPTI";

/// The best first. `driver_version` is as 13000 for CUDA 13.0.
pub fn candidates(driver_version: u32) -> Vec<PathBuf> {
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let mut mapped: Vec<&Path> =
        maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
    mapped.dedup();
    // In a virtual environment, only the command shows where Python was started from.
    let command = env::args_os().next().map(PathBuf::from);
    search(
        &mapped,
        command,
        &|name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from),
        driver_version / 1000,
    )
}

fn search(
    mapped: &[&Path],
    command: Option<PathBuf>,
    variable: &dyn Fn(&str) -> Option<PathBuf>,
    newest: u32,
) -> Vec<PathBuf> {
    let is_named = |path: &Path, start: &str| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    // A second copy beside the process's own would compete with it.
    let own = mapped.iter().find(|path| is_named(path, "libcupti.so")).map(|path| path.to_path_buf());
    if let Some(only) = own.or_else(|| variable(CHOICE)) {
        return vec![only];
    }
    let programs = command.iter().map(PathBuf::as_path).chain(mapped.first().copied());
    let prefixes = programs
        .filter_map(|program| Some(program.parent()?.parent()?.to_owned()))
        .filter(|prefix| prefix.is_absolute());
    let prefixes: Vec<PathBuf> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).chain(prefixes).collect();
    let pythons =
        prefixes.iter().flat_map(|prefix| prefix.join("lib").read_dir().into_iter().flatten().flatten());
    let installed = pythons
        .map(|python| python.path())
        .filter(|python| is_named(python, "python3"))
        .map(|python| python.join("site-packages"));
    let in_use = mapped.iter().filter_map(|path| {
        path.ancestors().find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
    });
    let mut sites: Vec<PathBuf> = in_use.map(Path::to_owned).chain(installed).collect();
    sites.dedup();
    let wheels = sites.iter().flat_map(|site| {
        [format!("cu{newest}"), "cuda_cupti".into()].map(|wheel| site.join("nvidia").join(wheel).join("lib"))
    });

    let runtime = mapped
        .iter()
        .filter(|path| is_named(path, "libcudart.so"))
        .filter_map(|path| Some(path.parent()?.to_owned()));
    let toolkits = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(variable)
        .chain(["/usr/local/cuda".into()])
        .chain(prefixes.iter().cloned());
    let toolkits = toolkits
        .flat_map(|toolkit| ["lib64", "extras/CUPTI/lib64", "lib"].map(|folder| toolkit.join(folder)));

    // A CUPTI of a later major release than the driver's does not work with it.
    let names = || {
        (11..=newest.clamp(11, 13))
            .rev()
            .map(|major| if major == 11 { "libcupti.so.11.8".into() } else { format!("libcupti.so.{major}") })
    };
    let files =
        wheels.chain(runtime).chain(toolkits).flat_map(|folder| names().map(move |name| folder.join(name)));
    // A bare name is looked for by the loader.
    files.filter(|file| file.is_file()).chain(names().map(PathBuf::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_processs_own_comes_first_then_wheels_then_toolkits() {
        let root = tempfile::tempdir().unwrap();
        let make = |name: &str| {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, "").unwrap();
            path
        };
        let toolkit = make("cuda/extras/CUPTI/lib64/libcupti.so.12");
        let old = make("venv/lib/python3.12/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12");
        let new = make("venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13");
        let find = |mapped: &[&Path], python: Option<&str>, driver| {
            let variable = |name: &str| (name == "CUDA_HOME").then(|| root.path().join("cuda"));
            search(mapped, python.map(|python| root.path().join(python)), &variable, driver)
        };
        assert_eq!(find(&[], Some("venv/bin/python"), 13)[..3], [new.clone(), old.clone(), toolkit.clone()]);
        assert_eq!(find(&[], Some("venv/bin/python"), 12)[..2], [old, toolkit.clone()]);
        assert_eq!(find(&[], None, 13)[0], toolkit);
        assert_eq!(find(&[&make("venv/lib/python3.12/site-packages/cupy/core.so")], None, 13)[0], new);
        assert_eq!(
            find(&["/own/libcupti.so.12".as_ref()], Some("venv/bin/python"), 13),
            [Path::new("/own/libcupti.so.12")]
        );
    }
}
