//! `gpuwhy sdk`: the headers and libraries that a program builds against.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use gpuwhy_watcher::shell_word;

use crate::console::print_lines;
use crate::library;

/// A folder, a name and the contents.
const FILES: &[(&str, &str, &[u8])] = &[
    ("include", "cupti_collector.h", include_bytes!("../../tracer/include/cupti_collector.h")),
    ("lib", "libcupti_collector.so", library::TRACER.bytes),
    ("examples", "phases.c", include_bytes!("../../tracer/examples/phases.c")),
    ("examples", "phases.py", include_bytes!("../../tracer/examples/phases.py")),
    ("include", "gpuwhy_plugin.h", gpuwhy_sampler::HEADER),
    ("examples", "heartbeat.c", gpuwhy_sampler::EXAMPLE),
    ("share", "rocshmem_deadlock.py", include_bytes!("attach/rocshmem_deadlock.py")),
];

pub fn write(sdk: &Path) -> Result<()> {
    for (folder, name, bytes) in FILES {
        let folder = sdk.join(folder);
        // A running program may have the old library mapped, so it is replaced and not overwritten.
        let replace = || {
            std::fs::create_dir_all(&folder)?;
            let mut draft = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(&folder)?;
            draft.write_all(bytes)?;
            anyhow::Ok(draft.persist(folder.join(name))?)
        };
        replace().with_context(|| format!("cannot write {}", folder.join(name).display()))?;
    }
    let [include, lib] = ["include", "lib"]
        .map(|folder| shell_word(&std::path::absolute(sdk).unwrap_or(sdk.into()).join(folder)));
    let written = FILES.iter().map(|(folder, name, _)| sdk.join(folder).join(name).display().to_string());
    Ok(print_lines(written.chain([
        String::new(),
        format!("Build with: -I{include} -L{lib} -lcupti_collector -Wl,-rpath,{lib}"),
    ]))?)
}
