//! Answers NCCL's `dlsym` for its profiler plugin with ours, which passes everything on to the user's.
//!
//! The plugin's symbols are not exported: they would take the place of the user's, inside the user's own library.

use core::ffi::c_char;

use super::plugin;
use crate::sys::Dlsym;
use crate::{loaded, sys};

const SYMBOL: &[u8] = b"ncclProfiler_v";

fn symbol(version: u8) -> [u8; 16] {
    let mut name = *b"ncclProfiler_v?\0";
    name[SYMBOL.len()] = b'0' + version;
    name
}

/// `None` where the next `dlsym` gives the right answer by itself.
///
/// # Safety
/// These are the arguments of a call of `dlsym`, and the address from which it came.
pub unsafe fn answer(real: Dlsym, library: usize, name: *const c_char, caller: usize) -> Option<usize> {
    // SAFETY: the names are C strings, and the handles are the caller's or the loader's.
    unsafe {
        let [digit @ b'1'..=b'8'] = sys::text(name as usize)?.strip_prefix(SYMBOL)? else { return None };
        let version = digit - b'0';
        // A plugin that loads other plugins must get theirs, or we would be passed our own events again.
        let defines =
            |version| loaded::symbol_beside(caller, symbol(version).get(..15).unwrap_or_default()) != 0;
        if (1..=plugin::LATEST).any(defines) {
            return None;
        }
        let is_ours = loaded::is_ours(real(library, c"gpuwhy_phase_end".as_ptr()));
        let newest = |library| {
            let found = |version| Some((version, real(library, symbol(version).as_ptr().cast())));
            (1..=version).rev().filter_map(found).find(|(_, plugin)| *plugin != 0)
        };
        let theirs = newest(library).or_else(|| newest(unnamed_plugin().filter(|_| is_ours)?));
        match theirs {
            // NCCL asks for the older version next, and translates for both.
            Some((older, _)) if older < version => Some(0),
            None if version > plugin::PREFERRED => None,
            _ => {
                // A lookup that succeeds leaves no `dlerror()` behind.
                real(sys::RTLD_DEFAULT, c"dlsym".as_ptr());
                let nccl_version = loaded::symbol_beside(caller, b"ncclGetVersion");
                plugin::in_front_of(version, theirs.map_or(0, |(_, plugin)| plugin), nccl_version)
            }
        }
    }
}

/// The library that NCCL would have taken if no variable had named ours.
fn unnamed_plugin() -> Option<usize> {
    // SAFETY: both names are C strings.
    let library = unsafe {
        match sys::dlopen(c"libnccl-profiler.so".as_ptr(), libc::RTLD_NOW) {
            0 => sys::dlopen(loaded::path_of(b"libnccl-net")?, sys::RTLD_LAZY_NOLOAD),
            library => library,
        }
    };
    (library != 0).then_some(library)
}
