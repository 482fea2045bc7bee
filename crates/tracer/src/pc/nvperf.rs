//! Makes CUPTI load the `libnvperf_host.so` that it came with.
//!
//! CUPTI asks for that library by name, and a wheel's CUPTI has no `RUNPATH`. So the loader may find a toolkit's
//! copy, and a copy of another release crashes the process. A name that is already loaded is not searched for.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuwhy_ring::trace::{Nvperf, Trouble};

use crate::sys::Library;

pub const NAME: &str = "libnvperf_host.so";

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Pinned(PathBuf),
    Matched,
    /// It cannot be unloaded.
    Mismatched {
        loaded: PathBuf,
        sibling: PathBuf,
    },
    NoSibling,
    PinFailed(String),
    /// The libcupti in use is not known, as when none is wanted.
    Unchecked,
}

/// `cupti` is the path that libcupti was opened by, and `loaded` that of the copy which the name already stands
/// for. Only `load` changes anything.
pub fn decide(
    cupti: Option<&Path>,
    loaded: Option<&Path>,
    load: impl FnOnce(&Path) -> Result<(), String>,
) -> Outcome {
    let Some(cupti) = cupti else { return Outcome::Unchecked };
    // A farm of links may hold libcupti alone.
    let places = [Some(cupti.to_owned()), cupti.canonicalize().ok()];
    let sibling =
        places.into_iter().flatten().map(|path| path.with_file_name(NAME)).find(|path| path.is_file());
    let Some(sibling) = sibling else { return Outcome::NoSibling };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match loaded {
        Some(loaded) if identity(loaded) == identity(&sibling) => Outcome::Matched,
        Some(loaded) => Outcome::Mismatched { loaded: loaded.to_owned(), sibling },
        None => load(&sibling).map_or_else(Outcome::PinFailed, |()| Outcome::Pinned(sibling)),
    }
}

/// Decides for this process.
pub fn pin(cupti: Option<&Path>) -> Outcome {
    let loaded = Library::loaded(NAME.as_ref()).and_then(Library::path);
    // Without a slash, the loader would search for it.
    let cupti = cupti.and_then(|path| std::path::absolute(path).ok());
    decide(cupti.as_deref(), loaded.as_deref(), |sibling| Library::open(sibling).map(drop))
}

impl Outcome {
    pub fn code(&self) -> Nvperf {
        match self {
            Self::Pinned(_) => Nvperf::Pinned,
            Self::Matched => Nvperf::Matched,
            Self::Mismatched { .. } => Nvperf::Mismatched,
            Self::NoSibling => Nvperf::NoSibling,
            Self::PinFailed(_) => Nvperf::PinFailed,
            Self::Unchecked => Nvperf::Unchecked,
        }
    }

    /// Why sampling would crash the process.
    pub fn refusal(&self) -> Option<(Trouble, String)> {
        match self {
            Self::Mismatched { loaded, sibling } => {
                Some((Trouble::Mismatched, format!("{}\n{}", loaded.display(), sibling.display())))
            }
            Self::PinFailed(error) => Some((Trouble::PinFailed, error.clone())),
            _ => None,
        }
    }
}
