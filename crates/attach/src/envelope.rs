//! How nodes answer over a launcher's output, which all of them share.
//!
//! A node writes short lines of "RUN|NODE|WORD|TEXT". Open MPI and MPICH cut lines wherever their buffers end, but
//! can label each piece with its rank, by which the pieces are joined again.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Slurm keeps a line whole up to about 1,000 bytes.
const LINE: usize = 720;
const MOST_BYTES: u64 = 1 << 30;

pub fn pack(value: &impl Serialize) -> Result<String> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&serde_json::to_vec(value)?)?;
    Ok(STANDARD.encode(packed.finish()?))
}

pub fn unpack<T: DeserializeOwned>(text: &str) -> Result<T> {
    let mut json = Vec::new();
    GzDecoder::new(&STANDARD.decode(text)?[..]).take(MOST_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

pub fn lines<'a>(run: &'a str, node: &'a str, packed: &'a str) -> impl Iterator<Item = String> + 'a {
    let parts = packed.as_bytes().chunks(LINE).map(String::from_utf8_lossy);
    parts.map(move |part| format!("{run}|{node}|part|{part}\n")).chain([format!("{run}|{node}|end\n")])
}

/// What one node has said.
#[derive(Default, Debug, PartialEq)]
pub struct Said {
    /// How many nodes the launcher told it that there are, and which.
    pub greeting: String,
    /// More than one if the launcher started several tasks there.
    pub greetings: usize,
    pub packed: String,
    pub is_complete: bool,
    pub failure: Option<String>,
}

/// By node.
pub fn read(run: &str, output: &str) -> BTreeMap<String, Said> {
    let mut nodes = BTreeMap::<String, Said>::new();
    for stream in by_label(output).values() {
        for line in stream.lines().filter_map(|line| Some(line.split_once(run)?.1.trim())) {
            let mut words = line.splitn(4, '|').skip(1);
            let (Some(node), Some(word), text) =
                (words.next(), words.next(), words.next().unwrap_or_default())
            else {
                continue;
            };
            let said = nodes.entry(node.to_owned()).or_default();
            match word {
                "hello" => (said.greeting, said.greetings) = (text.to_owned(), said.greetings + 1),
                "part" if !said.is_complete => said.packed += text,
                "end" => said.is_complete = true,
                "failed" => said.failure = Some(text.to_owned()),
                _ => {}
            }
        }
    }
    nodes
}

/// Labels are "[1,3]<stdout>:" or "[3] ". No line of ours has one in it.
fn by_label(output: &str) -> BTreeMap<&str, String> {
    let mut streams = BTreeMap::<&str, String>::new();
    let (mut label, mut from) = ("", 0);
    for (open, _) in output.match_indices('[') {
        let Some((name, rest)) =
            output[open + 1..].split_once(']').filter(|(name, _)| name.len() < 256 && !name.contains('['))
        else {
            continue;
        };
        let is_rank = name.bytes().all(|byte| byte.is_ascii_digit());
        let Some(rest) = rest
            .strip_prefix("<stdout>: ")
            .or(rest.strip_prefix("<stdout>:"))
            .or(rest.strip_prefix(' ').filter(|_| is_rank))
        else {
            continue;
        };
        streams.entry(label).or_default().push_str(&output[from..open]);
        (label, from) = (name, output.len() - rest.len());
    }
    streams.entry(label).or_default().push_str(&output[from..]);
    streams
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_survive_being_cut_and_shuffled_at_any_size() {
        let values = [7u64, 11].map(|seed| (0..900).map(|n| n * n * seed % 100_003).collect::<Vec<_>>());
        let texts = [0, 1].map(|node| {
            lines("run-1", &format!("n{node}"), &pack(&values[node]).unwrap()).collect::<String>()
        });
        for size in [1, 7, 13, 700, 4095] {
            for label in [|rank| format!("[1,{rank}]<stdout>:"), |rank| format!("[{rank}] ")] {
                let label: fn(usize) -> String = label;
                let mut output = String::from("[warning] a greeting of the site's\n");
                for start in (0..texts.iter().map(String::len).max().unwrap()).step_by(size) {
                    for (rank, text) in texts.iter().enumerate() {
                        let piece = &text[start.min(text.len())..(start + size).min(text.len())];
                        output.extend(piece.split_inclusive('\n').map(|line| label(rank) + line));
                    }
                }
                let nodes = read("run-1", &output);
                assert!(nodes.values().all(|said| said.is_complete), "{size}");
                assert_eq!(
                    nodes.values().map(|said| unpack::<Vec<u64>>(&said.packed).unwrap()).collect::<Vec<_>>(),
                    values
                );
            }
        }
    }
}
