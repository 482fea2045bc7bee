//! The variables that put the black box into the job, beside the user's own.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::library::is_ours;

pub type Variables = Vec<(OsString, OsString)>;

const NCCL_PLUGIN: &str = "NCCL_PROFILER_PLUGIN";

pub fn preloading(library: &Path) -> Variables {
    let variable = |name| env::var_os(name).unwrap_or_default();
    // GCC's ASan ends a program if it is not loaded first. The black box's own default for that loses to the
    // program's `__asan_default_options`, if it has one.
    let mut asan = OsString::from("verify_asan_link_order=0");
    if let Some(own) = env::var_os("ASAN_OPTIONS") {
        asan.extend([":".as_ref(), own.as_os_str()]);
    }
    let preloads = preloads(variable("LD_PRELOAD").as_bytes(), library);
    let nvtx = is_free("NVTX_INJECTION64_PATH").then(|| ("NVTX_INJECTION64_PATH".into(), library.into()));
    // The black box gets in front of a plugin of the user's own as NCCL loads it.
    let nccl = (is_free(NCCL_PLUGIN) && !nccl_is_configured()).then(|| (NCCL_PLUGIN.into(), library.into()));
    [("LD_PRELOAD".into(), preloads), ("ASAN_OPTIONS".into(), asan)]
        .into_iter()
        .chain(nvtx)
        .chain(nccl)
        .collect()
}

/// Whether one of NCCL's files of settings names a plugin, which a variable would override.
fn nccl_is_configured() -> bool {
    let named = env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = named.or_else(|| Some(env::home_dir()?.join(".nccl.conf")));
    let files = own.into_iter().chain(["/etc/nccl.conf".into()]).filter(|path| path.is_file());
    let setting = format!("{NCCL_PLUGIN}=");
    let mut texts = files.filter_map(|path| std::fs::read(path).ok());
    texts.any(|text| text.split(|byte| *byte == b'\n').any(|line| line.starts_with(setting.as_bytes())))
}

/// Whether a variable that can name only one tool names no other.
pub fn is_free(name: &str) -> bool {
    env::var_os(name).is_none_or(|path| path.is_empty() || is_ours(path.as_bytes()))
}

/// The user's libraries stay first. An outer gpuwhy's goes, because each process is recorded once.
fn preloads(before: &[u8], library: &Path) -> OsString {
    let own = before.split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty() && !is_ours(path));
    OsString::from_vec(own.chain([library.as_os_str().as_bytes()]).collect::<Vec<_>>().join(&b':'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_users_preloads_come_first_and_an_outer_black_box_goes() {
        let after = |before: &str| super::preloads(before.as_bytes(), "/c/libgpuwhy-2.so".as_ref());
        assert_eq!(after(""), "/c/libgpuwhy-2.so");
        assert_eq!(after("a.so /b.so:/c/libgpuwhy-1.so"), "a.so:/b.so:/c/libgpuwhy-2.so");
    }
}
