//! Which builds of the driver, NCCL and other libraries a process has loaded.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpuwhy_inspect::proc::Mapping;
use gpuwhy_recording::snapshot::Build;

use crate::worker::Worker;

/// Those in which ranks must agree, by how their files' names begin.
const LIBRARIES: [&str; 17] = [
    "libcuda.",
    "libcudart",
    "libcublas.",
    "libcudnn.",
    "libnccl",
    "libnvshmem_host",
    "libtorch_cuda.",
    "libtransformer_engine.",
    "xla_cuda_plugin.",
    "libtensorflow_cc.",
    "libmpi.",
    "libfabric.",
    "libucp.",
    "libibverbs.",
    "libpython",
    "libtriton.",
    "deep_ep_cpp.",
];

type Shared = Arc<Mutex<Vec<Build>>>;

/// A process's maps cannot be read while it holds their lock, and its files may be far away.
static READER: LazyLock<Worker<(u32, Shared)>> = LazyLock::new(|| {
    Worker::start(1024, |(pid, shared): (u32, Shared)| {
        let builds = read(pid);
        // An ended process has no maps.
        if !builds.is_empty() {
            *shared.lock().unwrap_or_else(PoisonError::into_inner) = builds;
        }
    })
});

/// Libraries are loaded early in a process's life, so they are read less and less often.
pub struct Builds {
    found: Shared,
    began: Instant,
    due: Instant,
}

impl Default for Builds {
    fn default() -> Self {
        Self { found: Shared::default(), began: Instant::now(), due: Instant::now() }
    }
}

impl Builds {
    pub fn read_if_due(&mut self, pid: u32) {
        let now = Instant::now();
        if now >= self.due {
            self.due = now + (now - self.began).max(Duration::from_millis(500));
            READER.offer((pid, self.found.clone()));
        }
    }

    /// Something has been loaded.
    pub fn doubt(&mut self) {
        self.due = self.due.min(Instant::now() + Duration::from_millis(200));
    }

    /// NCCL tells its own version, which neither its wheel's file nor a static link shows.
    pub fn get(&self, nccl_version: u32) -> Vec<Build> {
        let mut builds = self.found.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if nccl_version > 0 {
            let at =
                builds.binary_search_by(|build| build.library.as_str().cmp("libnccl")).unwrap_or_else(|at| {
                    builds.insert(at, Build { library: "libnccl".into(), ..Build::default() });
                    at
                });
            let parts = [nccl_version / 10_000, nccl_version / 100 % 100, nccl_version % 100];
            builds[at].version = Some(parts.map(|part| part.to_string()).join("."));
        }
        builds
    }
}

fn read(pid: u32) -> Vec<Build> {
    let mut builds = BTreeMap::new();
    for Mapping { path, .. } in &Mapping::all(pid).unwrap_or_default() {
        let Some((library, version)) = library(path) else { continue };
        builds.entry(library.to_owned()).or_insert_with(|| {
            let seen = format!("/proc/{pid}/root{path}");
            let size = || std::fs::metadata(&seen).ok().map(|file| format!("{} bytes", file.len()));
            let build_id = gpuwhy_inspect::build_id(&seen).or_else(size);
            Build { library: library.into(), version: version.map(Into::into), build_id }
        });
    }
    builds.into_values().collect()
}

/// Its name, and its version if the file's name has a whole one.
fn library(path: &str) -> Option<(&str, Option<&str>)> {
    let file = path.trim_end_matches(" (deleted)").rsplit('/').next()?;
    let (name, version) =
        file.split_once(".so").filter(|_| LIBRARIES.iter().any(|start| file.starts_with(start)))?;
    Some((name, version.strip_prefix('.').filter(|version| version.contains('.'))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_comes_from_a_files_name_only_if_it_is_whole() {
        assert_eq!(super::library("/usr/lib/libcuda.so.580.95.05"), Some(("libcuda", Some("580.95.05"))));
        assert_eq!(super::library("/v/nvidia/libnccl.so.2 (deleted)"), Some(("libnccl", None)));
        assert_eq!(super::library("/usr/lib/libcudadebugger.so.580.95.05"), None);
    }
}
