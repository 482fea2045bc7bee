//! The bytes of a file of samples, and its name.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::chunk::Chunk;
use super::{Point, Series};

pub const HEADER: &[u8; 12] = b"GPUWHYTM\x01\0\0\0";
const SUFFIX: &str = ".samples";
/// Far more than the sampler writes. They bound what a damaged file can make a reader allocate.
const MOST_BYTES: usize = 16 << 20;
const MOST_POINTS: usize = 4 << 20;

/// The first and the last of the original files that a file stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub first: u32,
    pub last: u32,
}

impl Range {
    pub fn file(self) -> String {
        format!("{:08}-{:08}{SUFFIX}", self.first, self.last)
    }

    /// In order. Of files that overlap, as after a kill during a merge, the widest comes first.
    pub fn all_in(folder: &Path) -> io::Result<Vec<Self>> {
        let parse = |name: &str| {
            let (first, last) = name.strip_suffix(SUFFIX)?.split_once('-')?;
            Some(Self { first: first.parse().ok()?, last: last.parse().ok()? })
                .filter(|range| range.first <= range.last && range.last < u32::MAX && range.file() == name)
        };
        let mut ranges: Vec<Self> =
            folder.read_dir()?.filter_map(|entry| parse(entry.ok()?.file_name().to_str()?)).collect();
        ranges.sort_by_key(|range| (range.first, std::cmp::Reverse(range.last)));
        Ok(ranges)
    }
}

#[derive(Serialize, Deserialize)]
struct Frame {
    step_us: u64,
    /// Extends the file's series.
    series: Vec<Series>,
    columns: Vec<Column>,
}

/// Each time and value is the difference from the one before it, or from 0.
#[derive(Serialize, Deserialize)]
struct Column {
    series: u32,
    times: Vec<i64>,
    /// Values are whole multiples of this power of ten. Without one, they are the bits of doubles.
    exponent: Option<i8>,
    values: Vec<i64>,
}

/// Dividing by a whole power gives exactly the double that the decimal would be read as.
fn scaled(value: f64, exponent: i8) -> f64 {
    let power = (0..exponent.unsigned_abs()).fold(1.0, |power, _| power * 10.0);
    if exponent < 0 { value / power } else { value * power }
}

impl Column {
    fn new(series: u32, points: &[Point]) -> Self {
        let whole = |point: &Point, exponent: i8| scaled(point.value, -exponent).round() as i64;
        let fits =
            |exponent: &i8| points.iter().all(|p| scaled(whole(p, *exponent) as f64, *exponent) == p.value);
        let exponent = (-9..=6).rev().find(fits);
        let differences = |of: &dyn Fn(&Point) -> i64| {
            let mut before = 0;
            points.iter().map(of).map(|now| now.wrapping_sub(std::mem::replace(&mut before, now))).collect()
        };
        let value = |point: &Point| exponent.map_or(point.value.to_bits() as i64, |e| whole(point, e));
        Self {
            series,
            times: differences(&|point| point.unix_us as i64),
            exponent,
            values: differences(&value),
        }
    }

    fn points(&self) -> impl Iterator<Item = Point> {
        let sums = self.times.iter().zip(&self.values).scan((0i64, 0i64), |sum, (time, value)| {
            *sum = (sum.0.wrapping_add(*time), sum.1.wrapping_add(*value));
            Some(*sum)
        });
        let value = |raw: i64| self.exponent.map_or(f64::from_bits(raw as u64), |e| scaled(raw as f64, e));
        sums.map(move |(time, raw)| Point { unix_us: time as u64, value: value(raw) })
            .filter(|point| point.value.is_finite())
    }
}

/// One frame, with what a chunk has gained since its columns had these lengths.
pub fn encode(chunk: &Chunk, written: &[usize]) -> io::Result<Vec<u8>> {
    let columns = chunk.columns.iter().enumerate().filter_map(|(at, (_, points))| {
        let new = &points[written.get(at).copied().unwrap_or(0)..];
        (!new.is_empty()).then(|| Column::new(at as u32, new))
    });
    let series = chunk.columns[written.len()..].iter().map(|(series, _)| series.clone()).collect();
    let frame = Frame { step_us: chunk.step_us, series, columns: columns.collect() };
    let mut packer = zstd::bulk::Compressor::new(3)?;
    packer.include_checksum(true)?;
    let packed = packer.compress(&postcard::to_stdvec(&frame).map_err(io::Error::other)?)?;
    Ok([&(packed.len() as u32).to_le_bytes(), &packed[..]].concat())
}

/// With whether the file was whole.
pub fn read(path: &Path) -> io::Result<(Chunk, bool)> {
    let mut chunk = Chunk::default();
    let is_whole = decode(BufReader::new(File::open(path)?), &mut chunk).is_some();
    Ok((chunk, is_whole))
}

fn decode(mut input: impl Read, chunk: &mut Chunk) -> Option<()> {
    let mut take = |length: usize| {
        let mut bytes = Vec::new();
        input.by_ref().take(length as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    // A file that has only just been made is empty.
    take(HEADER.len()).filter(|header| header == HEADER || header.is_empty())?;
    let mut points = 0;
    while let Some(length) = Some(take(4)?).filter(|length| !length.is_empty()) {
        let packed = take(MOST_BYTES.min(u32::from_le_bytes(length.try_into().ok()?) as usize))?;
        let size = zstd::zstd_safe::get_frame_content_size(&packed).ok()??.min(MOST_BYTES as u64);
        let frame: Frame =
            postcard::from_bytes(&zstd::bulk::decompress(&packed, size as usize).ok()?).ok()?;
        points += frame.series.len() + frame.columns.iter().map(|column| column.times.len()).sum::<usize>();
        (points <= MOST_POINTS).then_some(())?;
        chunk.step_us = frame.step_us;
        chunk.columns.extend(frame.series.into_iter().map(|series| (series, Vec::new())));
        for column in frame.columns {
            chunk.columns.get_mut(column.series as usize)?.1.extend(column.points());
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Kind;
    use super::*;

    fn chunk() -> impl Strategy<Value = Chunk> {
        let decimal = (any::<i32>(), -9..7i8).prop_map(|(whole, exponent)| scaled(whole.into(), exponent));
        let point = (any::<u64>(), prop_oneof![4 => decimal, 1 => prop::num::f64::NORMAL]);
        let points = prop::collection::vec(point.prop_map(|(unix_us, value)| Point { unix_us, value }), 1..6);
        let series = |metric| Series {
            source: "s".into(),
            device: "d".into(),
            metric,
            unit: String::new(),
            kind: Kind::Gauge,
        };
        prop::collection::vec((any::<String>().prop_map(series), points), 1..4)
            .prop_map(|columns| Chunk { step_us: 0, columns })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_value_comes_back_and_damage_is_noticed(chunk in chunk(), at: prop::sample::Index) {
            let mut bytes = [&HEADER[..], &encode(&chunk, &[]).unwrap()].concat();
            let mut read = Chunk::default();
            prop_assert_eq!((decode(&bytes[..], &mut read), &read), (Some(()), &chunk));

            let at = HEADER.len() + 1 + at.index(bytes.len() - HEADER.len() - 1);
            prop_assert_eq!(decode(&bytes[..at], &mut Chunk::default()), None);
            bytes[at] ^= 0x41;
            let mut read = Chunk::default();
            prop_assert!(decode(&bytes[..], &mut read).is_none() || read == chunk);
        }
    }
}
