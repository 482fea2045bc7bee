//! Hot lines.

#[derive(Debug, serde::Serialize)]
pub struct Hot {}

impl Hot {
    pub fn of(_: &gpuwhy_recording::Recording) -> Option<Self> {
        None
    }

    pub fn lines(&self, _: gpuwhy_diagnose::render::Detail) -> Vec<String> {
        Vec::new()
    }
}
