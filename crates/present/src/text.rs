//! The sentences of a verdict.

use gpuwhy_recording::snapshot::Gap;

use crate::words::capitalised;

#[derive(Default)]
pub struct Text {
    /// Without its full stop.
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: Vec<String>,
    pub gaps: Vec<Gap>,
}

impl Text {
    pub fn new(summary: impl AsRef<str>) -> Self {
        Self { summary: capitalised(summary.as_ref()), ..Self::default() }
    }

    pub fn say(&mut self, sentence: impl AsRef<str>) {
        self.evidence.push(capitalised(sentence.as_ref()));
    }

    pub fn saying(mut self, sentence: impl AsRef<str>) -> Self {
        self.say(sentence);
        self
    }

    pub fn advising(mut self, sentence: impl Into<String>) -> Self {
        self.advice.push(sentence.into());
        self
    }
}

pub fn busy(doing: &str) -> String {
    format!("It is busy, not deadlocked: {doing}.")
}
