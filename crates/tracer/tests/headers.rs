//! Holds the records' layouts and the kinds' numbers against the headers of several CUPTI releases.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use gpuwhy_ring::trace::KINDS;
use gpuwhy_tracer::cupti::records::{GRAPH_TRACE, LAYOUTS, MEMCPY2};
use gpuwhy_tracer::cupti::sampling::{Attribute, Data, PcData, attribute};
use gpuwhy_tracer::cupti::{Error, callbacks};

/// The version of a struct that a release writes is the latest in its header.
fn latest(header: &str, name: &str) -> String {
    let start = format!("}} CUpti_Activity{name}");
    let versions = header.split(&start).skip(1).filter_map(|rest| Some(rest.split_once(';')?.0));
    let version = versions
        .filter(|version| version.bytes().all(|byte| byte.is_ascii_digit()))
        .max_by_key(|version| version.parse::<u32>().ok());
    format!("CUpti_Activity{name}{}", version.unwrap())
}

/// What PC sampling declares for itself.
fn of_sampling(include: &Path) -> Vec<String> {
    macro_rules! fields {
        ($ours:ty = $theirs:literal: $($field:ident $name:literal),*) => {
            vec![$(format!("offsetof({}, {}) == {}", $theirs, $name, std::mem::offset_of!($ours, $field))),*]
        };
    }
    macro_rules! attributes {
        ($($name:ident),*) => {
            vec![$(format!("CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_{} == {}", stringify!($name), attribute::$name)),*]
        };
    }
    let ids = |prefix: &str, ids: callbacks::Ids| {
        ids.iter().map(|(id, name)| format!("{prefix}{name} == {id}")).collect()
    };
    let header = std::fs::read_to_string(include.join("cupti_pcsampling.h")).unwrap();
    let sizes = [
        ("Enable", 0),
        ("Disable", 0),
        ("Start", 0),
        ("Stop", 0),
        ("GetData", 1),
        ("GetNumStallReasons", 1),
        ("ConfigurationInfo", 2),
        ("GetStallReasons", 3),
    ];
    let errors = [
        ("OUT_OF_MEMORY", Error::OUT_OF_MEMORY),
        ("HARDWARE_BUSY", Error::HARDWARE_BUSY),
        ("INSUFFICIENT_PRIVILEGES", Error::INSUFFICIENT_PRIVILEGES),
        ("UNKNOWN", Error::UNKNOWN),
    ];
    let pc_data = format!(
        "sizeof(CUpti_PCSamplingPCData) == {} + (CUPTI_API_VERSION >= 22 ? 8 : 0)",
        size_of::<PcData>()
    );
    [
        fields!(Data = "CUpti_PCSamplingData": capacity "collectNumPcs", total_samples "totalSamples", dropped_samples "droppedSamples",
            pcs "totalNumPcs", remaining_pcs "remainingNumPcs", records "pPcData", non_user_samples "nonUsrKernelsTotalSamples"),
        fields!(PcData = "CUpti_PCSamplingPCData": cubin "cubinCrc", offset "pcOffset", function_index "functionIndex",
            function_name "functionName", stall_count "stallReasonCount", stalls "stallReason"),
        fields!(Attribute = "CUpti_PCSamplingConfigurationInfo": status "attributeStatus", value "attributeData"),
        fields!(callbacks::ApiCall = "CUpti_CallbackData": result "functionReturnValue", symbol "symbolName", context "context",
            correlation "correlationId"),
        fields!(callbacks::Resource = "CUpti_ResourceData": context "context", module "resourceDescriptor"),
        fields!(callbacks::Module = "CUpti_ModuleResourceData": size "cubinSize", cubin "pCubin"),
        attributes!(SAMPLING_PERIOD, STALL_REASON, HARDWARE_BUFFER_SIZE, COLLECTION_MODE, ENABLE_START_STOP_CONTROL, SAMPLING_DATA_BUFFER),
        if header.contains("SLEEP_SPAN") { attributes!(WORKER_THREAD_PERIODIC_SLEEP_SPAN) } else { Vec::new() },
        ids("CUPTI_CBID_RESOURCE_", callbacks::RESOURCES),
        ids("CUPTI_DRIVER_TRACE_CBID_", callbacks::LAUNCHES),
        ids("CUPTI_DRIVER_TRACE_CBID_", callbacks::GRAPHS),
        sizes.map(|(call, more)| format!("CUpti_PCSampling{call}ParamsSize == {}", 24 + 8 * more)).to_vec(),
        errors.map(|(name, Error(code))| format!("CUPTI_ERROR_{name} == {code}")).to_vec(),
        vec![pc_data, format!("sizeof(CUpti_PCSamplingConfigurationInfo) == {}", size_of::<Attribute>())],
    ]
    .concat()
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
    conditions
        .chain(of_sampling(include))
        .map(|condition| format!("_Static_assert({condition}, \"{condition}\");\n"))
        .collect()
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
        write!(
            source,
            "#include <stddef.h>\n#include \"cupti_collector.h\"\n#include <cupti_pcsampling.h>\n{}",
            assertions(&include)
        )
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
