//! Why a recording cannot be read.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0} is not a gpuwhy recording")]
    NotARecording(PathBuf),
    #[error(
        "{path} has format {found}, and this gpuwhy reads formats up to {}: use a newer gpuwhy",
        crate::FORMAT
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error("{path} is damaged: {why}")]
    Damaged { path: PathBuf, why: String },
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn damaged(path: &Path, why: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), why: why.to_string() }
    }
}
