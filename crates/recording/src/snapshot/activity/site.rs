//! Where in the job's code a call was made.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::snapshot::Frame;

/// How many of the user's own frames a snapshot keeps of a site.
const OWN_FRAMES: usize = 3;

/// Cheap to clone: millions of calls share a few of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// The innermost first: a Python stack, or else native frames.
    pub frames: Arc<[Arc<Frame>]>,
    pub tie: Tie,
}

/// How the work is tied to the frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tie {
    /// They made the call.
    #[default]
    Direct,
    /// An autograd thread made the call, for the `backward()` that they are in.
    Backward,
    /// They were captured into the graph that the work is a node of.
    Capture,
}

impl Site {
    pub fn new(frames: impl IntoIterator<Item = Frame>) -> Self {
        Self { frames: frames.into_iter().map(Arc::new).collect(), tie: Tie::Direct }
    }

    /// The frames of the user's own code, the innermost first.
    pub fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter().map(Arc::as_ref).filter(|frame| is_own(frame))
    }

    /// The one frame to show: the innermost of the user's own, or else the innermost.
    pub fn frame(&self) -> Option<&Frame> {
        self.own_frames().next().or(self.frames.first().map(Arc::as_ref))
    }

    /// "train.py:52", or without a line "main (a.out)".
    pub fn place(&self) -> Option<String> {
        let frame = self.frame()?;
        let file = frame.file.as_deref().and_then(|path| path.rsplit('/').next());
        match (file, frame.line, &frame.function, &frame.module) {
            (Some(file), Some(line), ..) => Some(format!("{file}:{line}")),
            (_, _, Some(function), Some(module)) => Some(format!("{function} ({module})")),
            (file, _, function, module) => file.map(Into::into).or(function.clone()).or(module.clone()),
        }
    }

    /// "launched at train.py:52", "launched by backward() at train.py:55", "captured at train.py:31"
    pub fn phrase(&self) -> Option<String> {
        let how = match self.tie {
            Tie::Direct => "launched",
            Tie::Backward => "launched by backward()",
            Tie::Capture => "captured",
        };
        let word = if self.frame()?.line.is_some() { "at" } else { "in" };
        Some(format!("{how} {word} {}", self.place()?))
    }

    /// What a snapshot keeps: the innermost frame, and the innermost few of the user's own.
    pub fn brief(&self) -> Self {
        let first = self.frames.first().filter(|frame| !is_own(frame));
        let own = self.frames.iter().filter(|frame| is_own(frame)).take(OWN_FRAMES);
        let frames = first.into_iter().chain(own).cloned().collect();
        Self { frames, tie: self.tie }
    }
}

/// Code is the user's unless it is installed, generated or the system's.
fn is_own(frame: &Frame) -> bool {
    const INSTALLED: [&str; 7] = [
        "/site-packages/",
        "/dist-packages/",
        "/lib/python3",
        "/lib64/python3",
        "/torchinductor_",
        "/usr/include/",
        "/include/cuda",
    ];
    const SYSTEM: [&str; 9] =
        ["libc.", "libc-", "libpthread", "libstdc++", "libcu", "libnccl", "libnv", "libtorch", "libc10"];
    let is_installed = |file: &str| {
        file.starts_with('<') && file != "<string>" || INSTALLED.iter().any(|part| file.contains(part))
    };
    let is_system = |module: &str| SYSTEM.iter().any(|start| module.starts_with(start));
    (frame.file.is_some() || frame.function.is_some())
        && !frame.file.as_deref().is_some_and(is_installed)
        && !frame.module.as_deref().is_some_and(is_system)
}
