//! `gpuwhy explain --calls`: every recorded call, as one line of JSON.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use gpuwhy_present::render::not_seen;
use gpuwhy_recording::snapshot::{Process, Site};
use gpuwhy_recording::{Call, json};
use gpuwhy_ring::{Op, unpack_dimensions};
use serde::Serialize;

#[derive(Serialize)]
struct Line<'a> {
    rank: Option<u32>,
    pid: u32,
    tid: u32,
    start_ns: u64,
    duration_ns: u64,
    function: &'a str,
    result: u16,
    stream: Option<u64>,
    #[serde(flatten)]
    detail: Option<Detail<'a>>,
    /// As a verdict gives it, such as "train.py:52".
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<&'a Site>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Detail<'a> {
    Launch {
        kernel: Option<&'a str>,
        grid: [u32; 3],
        block: [u32; 3],
    },
    Memory {
        bytes: u64,
    },
    Poll {
        failed_polls: u64,
    },
    Collective {
        communicator: String,
        communicator_rank: u32,
        order: Option<u64>,
        count: u64,
        datatype: &'a str,
        peer: Option<u32>,
        replayed: bool,
    },
}

fn line<'a>(process: &Process, call: &'a Call) -> Line<'a> {
    let detail = match call.op {
        Op::Launch | Op::CooperativeLaunch => Some(Detail::Launch {
            kernel: call.kernel.as_deref(),
            grid: unpack_dimensions(call.a),
            block: unpack_dimensions(call.b),
        }),
        _ if call.bytes().is_some() => Some(Detail::Memory { bytes: call.a }),
        Op::PollStream | Op::PollEvent => Some(Detail::Poll { failed_polls: call.b }),
        _ => call.message.as_deref().map(|message| Detail::Collective {
            communicator: format!("{:#x}", message.communicator),
            communicator_rank: message.rank,
            order: Some(message.order).filter(|order| *order > 0),
            count: call.a,
            datatype: &message.datatype,
            peer: message.peer,
            replayed: message.replayed,
        }),
    };
    Line {
        rank: process.rank,
        pid: process.host.pid,
        tid: call.tid,
        start_ns: call.start_ns,
        duration_ns: call.duration_ns,
        function: &call.function,
        result: call.result,
        stream: Some(call.stream).filter(|stream| *stream != 0),
        detail,
        at: call.site.as_ref().and_then(Site::place),
        site: call.site.as_ref(),
    }
}

pub fn list(folder: &Path) -> Result<()> {
    let (_, recording) = super::recording::latest(folder)?;
    let (mut out, mut written) = (BufWriter::new(io::stdout().lock()), io::Result::Ok(()));
    let mut gaps = recording.gaps.clone();
    recording.each_call(&mut gaps, |process, call| {
        if written.is_ok() {
            written = json::to_writer(&mut out, &line(process, call)).and_then(|()| writeln!(out));
        }
    });
    written.and_then(|()| out.flush())?;
    let dropped = recording.watchers.iter().flat_map(|watcher| &watcher.manifest.gaps);
    gaps.iter().chain(dropped).for_each(|gap| crate::console::say(&not_seen(gap)));
    Ok(())
}
