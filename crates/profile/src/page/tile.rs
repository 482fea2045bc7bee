//! A tile is some thousand slices of one track. `web/data.js` reads it.
//!
//! Its outline is in the page's head, and is drawn until the view is close enough for the slices themselves.

use foldhash::HashMap;
use miniz_oxide::DataFormat;
use miniz_oxide::deflate::core::{CompressionStrategy, CompressorOxide, TDEFLFlush, compress_to_output};

/// Times are in ticks.
#[derive(Clone, Copy)]
pub struct Slice {
    pub start: i64,
    pub end: i64,
    pub shape: u32,
    /// How long before its start it was launched, plus one. 0 if that is not known.
    pub lead: u32,
}

/// For each group of neighbours: its distance from the start of the group before, its length, how many hundredths
/// of that it is busy, the shape of the slice in the middle of its busy time, and its number of slices.
///
/// The slices are sorted. A long slice or pause ends a group, so neither is blurred.
pub fn outline(slices: &[Slice], groups: u64) -> Vec<i64> {
    let (first, last) = (slices[0].start, slices.iter().map(|slice| slice.end).max().unwrap_or(0));
    let reach = (last - first) / groups as i64 + 1;
    let (mut numbers, mut rest, mut before) = (Vec::new(), slices, 0);
    while let [head, ..] = rest {
        let (mut end, mut busy, mut count) = (head.start, 0, 0);
        for slice in rest {
            let is_long = |slice: &Slice| slice.end - slice.start > reach;
            let is_apart = slice.start - head.start > reach || slice.start - end > reach / 2;
            if count > 0 && (is_apart || (is_long(slice) && slice.start >= end)) {
                break;
            }
            busy += (slice.end - slice.start.max(end)).max(0);
            (end, count) = (end.max(slice.end), count + 1);
        }
        // Over many groups, each kind of slice then shows about as much as it took.
        let mut left = busy / 2;
        let is_middle = |slice: &&Slice| {
            left -= slice.end - slice.start;
            left < 0
        };
        let middle = rest[..count].iter().find(is_middle).unwrap_or(head);
        let share = (100.0 * busy as f64 / (end - head.start).max(1) as f64).round() as i64;
        numbers.extend([head.start - before, end - head.start, share, middle.shape.into(), count as i64]);
        (before, rest) = (head.start, &rest[count..]);
    }
    numbers
}

/// A running mean of one shape's values. A job repeats itself, so what is left over is small.
#[derive(Clone, Copy, Default)]
struct Forecast {
    value: i64,
    seen: i64,
}

impl Forecast {
    fn error(&mut self, value: i64) -> i64 {
        let error = value - self.value;
        self.seen = (self.seen + 1).min(8);
        // An outlier, such as the pause between two steps, must not spoil the forecasts after it.
        let most = if self.seen <= 2 { i64::MAX } else { self.value.abs() / 2 + 8 };
        self.value += error.clamp(-most, most) / self.seen;
        error
    }
}

fn push(column: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        column.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    column.push(rest as u8);
}

/// Columns of signed varints: the shapes; the errors of the forecast pauses and lengths; and perhaps the leads,
/// each as the difference from the one before.
pub fn pack(slices: &[Slice], with_leads: bool) -> Vec<u8> {
    let [mut shapes, mut pauses, mut lengths, mut leads] = [(); 4].map(|()| Vec::new());
    let (mut forecasts, mut end, mut lead) = (HashMap::<u32, [Forecast; 2]>::default(), slices[0].start, 0);
    for slice in slices {
        let [pause, length] = forecasts.entry(slice.shape).or_default();
        push(&mut shapes, slice.shape.into());
        push(&mut pauses, pause.error(slice.start - end));
        push(&mut lengths, length.error(slice.end - slice.start));
        if with_leads {
            push(&mut leads, i64::from(slice.lead) - lead);
        }
        (end, lead) = (slice.end, slice.lead.into());
    }
    deflate(&[&shapes, &pauses, &lengths, &leads], false)
}

/// One zlib stream, in which each part begins a block and so gets a code of its own.
pub fn deflate(parts: &[&[u8]], is_text: bool) -> Vec<u8> {
    // Short matches in noise cost more than the bytes that they stand for.
    let (level, strategy) =
        if is_text { (6, CompressionStrategy::Default) } else { (2, CompressionStrategy::Filtered) };
    let (mut packer, mut packed) =
        (CompressorOxide::with_params(DataFormat::Zlib, level, strategy, 15), Vec::new());
    for (number, part) in (1..).zip(parts) {
        let flush = if number == parts.len() { TDEFLFlush::Finish } else { TDEFLFlush::Sync };
        compress_to_output(&mut packer, part, flush, |bytes| {
            packed.extend_from_slice(bytes);
            true
        });
    }
    packed.shrink_to_fit();
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_has_the_shape_of_its_bulk_and_not_of_its_longest_slice() {
        let slice = |n: i64| Slice {
            start: 5 * n,
            end: 5 * n + if n == 0 { 5 } else { 2 },
            shape: n.signum() as u32,
            lead: 0,
        };
        assert_eq!(outline(&(0..20).map(slice).collect::<Vec<_>>(), 1), [0, 97, 44, 1, 20]);
    }

    #[test]
    fn an_outline_keeps_long_slices_and_pauses_sharp() {
        let short = |from: i64| (0..10).map(move |n| (from + 2 * n, from + 2 * n + 1, 1));
        let all = short(100).chain([(120, 620, 2)]).chain(short(1000));
        let slices: Vec<Slice> =
            all.map(|(start, end, shape)| Slice { start, end, shape, lead: 0 }).collect();
        assert_eq!(
            outline(&slices, 8),
            [[100, 19, 53, 1, 10], [20, 500, 100, 2, 1], [880, 19, 53, 1, 10]].concat()
        );
    }
}
