//! What is known about libraries, as data: frame patterns and what they mean. See `docs/hints.md`.

use gpuwhy_recording::snapshot::Frame;
use serde::Deserialize;
use wildmatch::WildMatch;

const BUILT_IN: [&str; 3] = [
    include_str!("../hints/host.toml"),
    include_str!("../hints/kernels.toml"),
    include_str!("../hints/gpu.toml"),
];

/// One row of the table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hint {
    pub side: Side,
    pub library: String,
    /// The frame's function must match one of these, if any are given.
    #[serde(default)]
    functions: Vec<Pattern>,
    /// The frame's source file or native module must match one of these, if any are given.
    #[serde(default)]
    files: Vec<Pattern>,
    #[serde(default)]
    pub role: HintRole,
    /// What is waited for. It completes "waits for".
    pub waits_for: Option<String>,
    /// What to try, as a sentence.
    pub advice: Option<String>,
    /// Of the rows that match a stack, the highest priority wins, and then the innermost frame.
    #[serde(default)]
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Host,
    /// The name of a launched kernel.
    Kernel,
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HintRole {
    /// Waits for something that should come soon. Staying here is a stall.
    #[default]
    Wait,
    /// A wait that child processes are to end.
    WaitForChildren,
    /// Waits behind another thread or warp, which is the one to look at.
    Bystander,
    /// Waits for work to arrive.
    Idle,
    /// Waits for a person at a debugger's prompt.
    Paused,
    /// No wait: the frame belongs to a library rather than to the user's code.
    Library,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
struct Pattern(WildMatch);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}

impl Hint {
    fn matches(&self, side: Side, frame: &Frame) -> bool {
        let any = |patterns: &[Pattern], texts: [Option<&str>; 2]| {
            patterns.is_empty()
                || texts.into_iter().flatten().any(|text| patterns.iter().any(|p| p.0.matches(text)))
        };
        let function = frame.function.as_deref();
        // From 3.11 on, Python names a method with its class.
        let is_python = frame.file.as_ref().is_some_and(|file| file.ends_with(".py"));
        let method = function.filter(|_| is_python).and_then(|name| Some(name.rsplit_once('.')?.1));
        self.side == side
            && any(&self.functions, [function, method])
            && any(&self.files, [frame.file.as_deref(), frame.module.as_deref()])
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HintError {
    #[error("{0}")]
    Syntax(#[from] toml::de::Error),
    #[error("the hint for {0:?} has neither `functions` nor `files`, so it would match every frame")]
    NoPattern(String),
    #[error("the hint for {0:?} is a wait but has no `waits_for`")]
    NoMeaning(String),
}

#[derive(Clone, Debug)]
pub struct Hints(Vec<Hint>);

impl Hints {
    pub fn built_in() -> Self {
        let mut hints = Self(Vec::new());
        for table in BUILT_IN {
            hints.extend(table).expect("the built-in hints are valid, as a test checks");
        }
        hints
    }

    /// Adds the rows of a TOML file. They win over earlier rows that match the same frame.
    pub fn extend(&mut self, text: &str) -> Result<(), HintError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            hint: Vec<Hint>,
        }
        let file: File = toml::from_str(text)?;
        for hint in &file.hint {
            if hint.functions.is_empty() && hint.files.is_empty() {
                return Err(HintError::NoPattern(hint.library.clone()));
            }
            if hint.waits_for.is_none() && hint.role != HintRole::Library {
                return Err(HintError::NoMeaning(hint.library.clone()));
            }
        }
        self.0.splice(0..0, file.hint);
        Ok(())
    }

    /// The row that explains a stack, which runs from the innermost frame outwards.
    pub fn explain<'a>(&self, side: Side, stack: impl IntoIterator<Item = &'a Frame>) -> Option<&Hint> {
        let waits = || self.0.iter().filter(|hint| hint.role != HintRole::Library);
        stack
            .into_iter()
            .filter_map(|frame| waits().find(|hint| hint.matches(side, frame)))
            .min_by_key(|hint| std::cmp::Reverse(hint.priority))
    }

    /// The library that a frame belongs to, or `None` for what may be the user's own code.
    pub fn library(&self, side: Side, frame: &Frame) -> Option<&str> {
        self.0.iter().find(|hint| hint.matches(side, frame)).map(|hint| hint.library.as_str())
    }
}
