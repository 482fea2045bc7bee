//! Holds the table of driver functions against NVIDIA's `cudaTypedefs.h`.

use std::collections::BTreeMap;
use std::io::Write;

use gpuwhy_ring::{Arg, FUNCTIONS, Form, Function, Op};

/// By name, version and per-thread suffix: the parameters.
type Declared = BTreeMap<(String, u32, String), Vec<String>>;

fn declared() -> Option<Declared> {
    let Some(folder) = std::env::var_os("GPUWHY_TEST_HEADERS") else {
        std::io::stderr()
            .write_all(b"SKIPPED: GPUWHY_TEST_HEADERS does not name CUDA's include folder\n")
            .unwrap();
        return None;
    };
    let text = std::fs::read_to_string(std::path::Path::new(&folder).join("cudaTypedefs.h")).unwrap();
    let typedef = |text: &str| {
        let (name, rest) = text.split_once(')')?;
        let (name, version) = name.rsplit_once("_v")?;
        let (version, suffix) = version.split_at(version.find('_').unwrap_or(version.len()));
        let parameters = rest.trim_start().strip_prefix('(')?.split_once(')')?.0.split(',');
        Some((
            (name.into(), version.parse().ok()?, suffix.into()),
            parameters.map(|p| p.trim().into()).collect(),
        ))
    };
    Some(text.split("PFN_").filter_map(typedef).collect())
}

fn rows() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().filter(|function| function.op != Op::Callback)
}

#[test]
fn every_row_reads_arguments_of_the_right_type() {
    let Some(declared) = declared() else { return };
    for row in rows() {
        let parameters = declared.get(&(row.name.into(), row.since, String::new()));
        let parameters = parameters.unwrap_or_else(|| panic!("{} {} is not declared", row.name, row.since));
        let has =
            |index: u8, text: &str| parameters.get(usize::from(index)).is_some_and(|p| p.contains(text));
        assert!(
            parameters.len() <= 11
                && !parameters.iter().any(|p| p.starts_with("float") || p.starts_with("double"))
        );
        assert_eq!(usize::from(row.arguments), parameters.len().max(6), "{row:?}");
        let stream = parameters.iter().position(|p| p.starts_with("CUstream ") && !p.contains('*'));
        assert_eq!(
            stream,
            if let Arg::At(index) = row.stream { Some(index.into()) } else { None },
            "{row:?}"
        );
        let is_size = |index| has(index, "size_t ");
        for arg in [row.a, row.b] {
            let fits = match arg {
                Arg::Out(index) => has(index, "*"),
                Arg::At(index)
                    if arg == row.a && matches!(row.op, Op::Copy | Op::CopyToHost | Op::Set | Op::Alloc) =>
                {
                    is_size(index)
                }
                Arg::At(index) => has(index, "CU") || has(index, "void"),
                Arg::Int(index) => has(index, "CUdevice") || has(index, "unsigned int"),
                Arg::BatchWait => has(1, "unsigned int count") && has(2, "CUstreamBatchMemOpParams"),
                Arg::Tag(index) => {
                    has(1, "CUhostFn") && has(index, "userData") || has(1, "CUstreamCallback") && index == 0
                }
                Arg::Scaled(index, _) => is_size(index),
                Arg::Area(index, _) => is_size(index) && is_size(index + 1),
                Arg::Dimensions(index) => has(index, "DimX") && has(index + 2, "DimZ"),
                Arg::Fields(..) => has(0, "CUDA_MEMCPY"),
                Arg::ConfigDimensions(_) | Arg::ConfigStream | Arg::ListStream => {
                    has(0, "CUlaunchConfig") || has(0, "CUDA_LAUNCH_PARAMS")
                }
                Arg::No | Arg::Default => true,
            };
            assert!(fits, "{row:?} does not fit {parameters:?}");
        }
    }
}

/// A version that the table lacks would be read with an older one's arguments.
#[test]
fn every_declared_version_and_per_thread_form_has_its_row() {
    let Some(declared) = declared() else { return };
    for (name, version, suffix) in declared.keys() {
        let Some(form) = Form::of_request(name.as_bytes(), *version, false) else { continue };
        let row = &FUNCTIONS[usize::from(form.row)];
        // Per-thread streams came with CUDA 7.
        let since = if suffix.is_empty() { row.since } else { row.since.max(7000) };
        assert!(
            since == *version && (suffix.is_empty() || suffix == row.per_thread),
            "{name} {version}{suffix}: {row:?}"
        );
    }
}

#[test]
fn every_launch_copy_and_set_is_in_the_table() {
    let Some(declared) = declared() else { return };
    let is_work =
        |name: &&String| ["cuLaunch", "cuMemcpy", "cuMemset"].iter().any(|start| name.starts_with(start));
    let names = declared.keys().map(|(name, ..)| name).filter(is_work);
    let missing: Vec<_> = names.filter(|name| !rows().any(|row| row.name == *name)).collect();
    assert_eq!(missing, [] as [&str; 0]);
}
