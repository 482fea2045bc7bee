//! A folder as one input. Its files are unpacked there, because no change would get past zstd's checksum.
//!
//! Each part is a mark, a path, a newline and its bytes. A framed file has one part for each of its frames.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use fastrand::Rng;

const MARK: &[u8] = b"\n\xfeFILE ";
/// Before a path, it says that the bytes are written as they are.
const AS_IS: char = '!';
const HEADER_BYTES: usize = 12;
/// The variant of a segment's record that holds JSON.
const STATE: u8 = 1;

pub type Part = (String, Vec<u8>);

fn header(path: &str) -> Option<Vec<u8>> {
    match path.rsplit('.').next()? {
        "calls" => Some(gpuwhy_recording::segment::Encoder::header()),
        "samples" => Some(b"GPUWHYTM\x01\0\0\0".into()),
        _ => None,
    }
}

pub fn join(parts: &[Part]) -> Vec<u8> {
    parts
        .iter()
        .map(|(path, bytes)| [MARK, path.as_bytes(), b"\n", bytes].concat())
        .collect::<Vec<_>>()
        .concat()
}

fn split(mut input: &[u8]) -> Vec<Part> {
    let mut parts = Vec::new();
    while let Some(rest) = input.strip_prefix(MARK) {
        let end = (0..rest.len()).find(|at| rest[*at] == MARK[0] && rest[*at..].starts_with(MARK));
        let (part, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let (path, bytes) = part.split_at(part.iter().position(|byte| *byte == b'\n').unwrap_or(0));
        parts.push((String::from_utf8_lossy(path).into(), bytes.get(1..).unwrap_or_default().into()));
        input = rest;
    }
    parts
}

pub fn as_is(path: &str, file: &[u8]) -> Vec<Part> {
    vec![(format!("{AS_IS}{path}"), file.into())]
}

pub fn unpacked(path: &str, file: &[u8]) -> Vec<Part> {
    if header(path).is_none() {
        return vec![(path.into(), zstd::decode_all(file).unwrap_or_else(|_| file.into()))];
    }
    let mut rest = &file[HEADER_BYTES..];
    let frame = || {
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        let frame = zstd::decode_all(rest.split_off(..length as usize)?).ok()?;
        let state = postcard::from_bytes::<(u8, Vec<u8>)>(&frame).ok();
        Some((
            path.into(),
            state.filter(|state| state.0 == STATE && path.ends_with(".calls")).map_or(frame, |state| state.1),
        ))
    };
    std::iter::from_fn(frame).collect()
}

/// Replaces the folder. No path leads out of it.
pub fn write(input: &[u8], folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    let pack = |bytes: &[u8]| zstd::bulk::compress(bytes, -100).unwrap();
    for (name, mut bytes) in split(input) {
        let path = folder.join(name.trim_start_matches([AS_IS, '/']).replace("..", "_"));
        if !name.starts_with(AS_IS) {
            if let Some(header) = header(&name) {
                if bytes.starts_with(b"{") {
                    bytes = postcard::to_stdvec(&(STATE, bytes)).unwrap();
                }
                let frame = pack(&bytes);
                let header = if path.exists() { &[][..] } else { &header };
                bytes = [header, &(frame.len() as u32).to_le_bytes(), &frame].concat();
            } else if name.ends_with(".zst") || name.ends_with(".answered") || name.contains("/left/") {
                bytes = pack(&bytes);
            }
        }
        let _ = path.parent().map(fs::create_dir_all);
        let _ =
            File::options().create(true).append(true).open(path).and_then(|mut file| file.write_all(&bytes));
    }
}

pub fn mutate(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    /// The largest number, in postcard's encoding.
    const LARGEST: [u8; 10] = [255, 255, 255, 255, 255, 255, 255, 255, 255, 1];
    let mut parts = split(input);
    let at = random.choice(0..parts.len())?;
    match random.u8(..32) {
        0 => drop(parts.remove(at)),
        1 => parts.push(parts[at].clone()),
        2 => return None,
        choice => {
            let bytes = &mut parts[at].1;
            let (size, place) = (bytes.len(), random.usize(..=bytes.len()));
            let number_ends = bytes[place..].iter().position(|byte| *byte < 128).map(|length| place + length);
            match (crate::json::mutate(bytes, random), number_ends) {
                (Some(json), _) => *bytes = json,
                (None, Some(end)) if choice < 12 => {
                    let start =
                        bytes[..end].iter().rposition(|byte| *byte < 128).map_or(0, |before| before + 1);
                    let mut number = LARGEST[random.usize(..10)..].to_vec();
                    number[0] ^= random.u8(..2);
                    bytes.splice(start..=end, number);
                }
                _ => {
                    bytes.resize(size + 64, 0);
                    let size = libfuzzer_sys::fuzzer_mutate(bytes, size, size + 64);
                    bytes.truncate(size);
                }
            }
        }
    }
    Some(join(&parts))
}
