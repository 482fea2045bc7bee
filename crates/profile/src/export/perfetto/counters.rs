//! A node's telemetry, as counter tracks below a track for each device.

use std::io::{self, Write};

use foldhash::HashMap;
use gpuwhy_recording::snapshot::Gap;
use gpuwhy_recording::telemetry::{Kind, Point, Series, Telemetry};

use super::Perfetto;
use super::messages::{CounterDescriptor, TrackDescriptor};
use super::writer::{Slice, Text};

impl<W: Write> Perfetto<W> {
    /// Gives the number of samples.
    pub fn node(&mut self, telemetry: &Telemetry, host: &str, gaps: &mut Vec<Gap>) -> io::Result<u64> {
        let named = |name: String, parent_uuid| TrackDescriptor {
            name: Some(name),
            parent_uuid,
            ..TrackDescriptor::default()
        };
        let node = self.writer.track(named(format!("node {host}"), None))?;
        let (mut devices, mut tracks) =
            (HashMap::<String, u64>::default(), HashMap::<Series, u64>::default());
        let (mut count, mut result) = (0, Ok(()));
        let mut add = |series: &Series, points: &[Point]| {
            if !tracks.contains_key(series) {
                let device = format!("{} {}", series.source, series.device).trim_end().to_owned();
                if !devices.contains_key(&device) {
                    devices.insert(device.clone(), self.writer.track(named(device.clone(), Some(node)))?);
                }
                let unit_name = Some(series.unit.clone()).filter(|unit| !unit.is_empty());
                let counter = (series.kind != Kind::Event).then_some(CounterDescriptor { unit_name });
                let track = named(format!("{device} {}", series.metric), Some(devices[&device]));
                tracks.insert(series.clone(), self.writer.track(TrackDescriptor { counter, ..track })?);
            }
            let track = tracks[series];
            count += points.len() as u64;
            points.iter().try_for_each(|point| {
                if series.kind != Kind::Event {
                    return self.writer.counter(track, point.unix_ns(), point.value);
                }
                let name = Text::Plain(self.writer.name(None, &format!("{} {}", series.metric, point.value)));
                self.writer.begin(
                    track,
                    point.unix_ns(),
                    &Slice { category: "node", name, arguments: &[], flow: None },
                )?;
                self.writer.end(track, point.unix_ns())
            })
        };
        telemetry.read(host, gaps, |series, points| {
            if result.is_ok() {
                result = add(series, points);
            }
        });
        result.map(|()| count)
    }
}
