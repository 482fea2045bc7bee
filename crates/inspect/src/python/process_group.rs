//! A process's rank in `torch.distributed`'s default group, and that group's size. Only these two integers are read.

use gpuwhy_recording::snapshot::ProcessGroup;

use super::objects::Objects;
use super::threads::Threads;
use crate::proc;

const MODULE: &str = "torch.distributed.distributed_c10d";
const FILE: &str = "torch/distributed/distributed_c10d.py";
/// In a `c10d::ProcessGroup`, the rank and the size share one of the words that follow its reference counts.
const WORDS: std::ops::Range<usize> = 2..8;

/// `modules` is `sys.modules`.
pub fn read(pid: u32, objects: &Objects, threads: &Threads, modules: u64) -> Option<ProcessGroup> {
    forming(pid, objects, threads)
        .or_else(|| formed(objects, modules))
        .filter(|group| group.rank < group.size)
}

fn forming(pid: u32, objects: &Objects, threads: &Threads) -> Option<ProcessGroup> {
    let mut frames = threads.states.values().flat_map(|thread| &thread.frames);
    let frame =
        frames.find(|frame| frame.function() == "init_process_group" && frame.code.file.ends_with(FILE))?;
    // An argument that was left out is -1 until the store has answered, and stands for the variable.
    let number = |argument, variable| match frame.local(objects, argument).and_then(|it| objects.natural(it))
    {
        Some(given) => u32::try_from(given).ok(),
        None => proc::environment(pid, &[variable]).pop()?.1.parse().ok(),
    };
    Some(ProcessGroup {
        rank: number("rank", "RANK")?,
        size: number("world_size", "WORLD_SIZE")?,
        is_forming: true,
    })
}

fn formed(objects: &Objects, modules: u64) -> Option<ProcessGroup> {
    let globals = objects.attributes(objects.find(&objects.entries(modules)?, MODULE)?)?;
    let group = objects.attribute(objects.find(&globals, "_world")?, "_default_pg")?;
    let all = objects.entries(objects.find(&globals, "_pg_group_ranks")?)?;
    let (_, ranks) = all.into_iter().find(|(key, _)| *key == group)?;
    // A dictionary begins with its length, and an instance of pybind11's with the address of its C++ object.
    let (size, native) = (objects.field(ranks, 0)?, objects.field(group, 0)?);
    let words = objects.memory.words(native, WORDS.end);
    let both = words.get(WORDS)?.iter().find(|word| *word >> 32 == size)?;
    Some(ProcessGroup { rank: *both as u32, size: size as u32, is_forming: false })
}
