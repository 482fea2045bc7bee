//! Holds the records' layouts and the kinds' numbers against the headers of several CUPTI releases.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use gpuwhy_ring::trace::KINDS;
use gpuwhy_tracer::cupti::records::{GRAPH_TRACE, LAYOUTS, MEMCPY2};

/// The version of a struct that a release writes is the latest in its header.
fn latest(header: &str, name: &str) -> String {
    let start = format!("}} CUpti_Activity{name}");
    let versions = header.split(&start).skip(1).filter_map(|rest| Some(rest.split_once(';')?.0));
    let version = versions
        .filter(|version| version.bytes().all(|byte| byte.is_ascii_digit()))
        .max_by_key(|version| version.parse::<u32>().ok());
    format!("CUpti_Activity{name}{}", version.unwrap())
}

fn assertions(include: &Path) -> String {
    let header = std::fs::read_to_string(include.join("cupti_activity.h")).unwrap();
    let fields = LAYOUTS.iter().flat_map(|layout| {
        let record = latest(&header, layout.c_name);
        layout.fields.iter().map(move |(_, field, offset, size)| {
            format!("offsetof({record}, {field}) == {offset} && sizeof((({record} *)0)->{field}) == {size}")
        })
    });
    let kinds = KINDS
        .iter()
        .map(|kind| (kind.name, kind.code))
        .chain([("MEMCPY2", MEMCPY2), ("GRAPH_TRACE", GRAPH_TRACE)]);
    let conditions = fields.chain(kinds.map(|(name, code)| format!("CUPTI_ACTIVITY_KIND_{name} == {code}")));
    let conditions = conditions.chain(
        ["sizeof(CuptiCollector) == 2336", "sizeof(CUpti_ActivityUnifiedMemoryCounterConfig) == 16"]
            .map(String::from),
    );
    conditions.map(|condition| format!("_Static_assert({condition}, \"{condition}\");\n")).collect()
}

#[test]
fn one_decoder_fits_every_release() {
    let Some(folders) = std::env::var_os("GPUWHY_TEST_CUPTI") else {
        return std::io::stderr()
            .write_all(b"SKIPPED: GPUWHY_TEST_CUPTI does not list the include folders of CUPTI releases\n")
            .unwrap();
    };
    let folders: Vec<_> = std::env::split_paths(&folders).collect();
    assert!(folders.len() >= 3);
    for include in folders {
        let mut source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
        write!(source, "#include <stddef.h>\n#include \"cupti_collector.h\"\n{}", assertions(&include))
            .unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-fsyntax-only", "-w", "-Iinclude", "-I"]).arg(&include).arg(source.path());
        let compiled = compiler.output().unwrap();
        assert!(
            compiled.status.success(),
            "{}: {}",
            include.display(),
            String::from_utf8_lossy(&compiled.stderr)
        );
    }
}
