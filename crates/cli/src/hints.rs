//! Reads a user's file of hints.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::render::as_text;
use serde::{Deserialize, Serialize};

const MOST_BYTES: usize = 1 << 20;

/// Its text, which is known to be valid. The file may be a pipe, so it is read only once.
#[derive(Clone, Serialize, Deserialize)]
pub struct HintFile(String);

impl HintFile {
    pub fn read(path: PathBuf) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| error.to_string())? > MOST_BYTES {
            return Err("a file of hints may have at most 1 MiB".into());
        }
        let text = decode(bytes).ok_or("it is not text in UTF-8 or UTF-16")?;
        let printable = |error: String| error.lines().map(as_text).collect::<Vec<_>>().join("\n");
        Hints::built_in().extend(&text).map_err(|error| printable(error.to_string()))?;
        Ok(Self(text))
    }
}

/// The built-in table, with the user's rows ahead of it.
pub fn table(file: Option<&HintFile>) -> anyhow::Result<Hints> {
    let mut hints = Hints::built_in();
    file.map(|file| hints.extend(&file.0)).transpose()?;
    Ok(hints)
}

fn decode(bytes: Vec<u8>) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).ok()?,
    };
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}
