//! `--stats`: sums rocSHMEM's counters from the stopped process's memory. No function of it is called.
//!
//! `Backend::globalStats` is filled only at the end. Until then the counts are in each context: those of the device
//! in the backend's `ctx_array`, and those of the host in `list_of_ctxs` and in the default context.

use gpuwhy_diagnose::coalesce::distinct;
use gpuwhy_recording::snapshot::Counters;

use crate::ask::{Ask, why};

const USUAL_CONTEXTS: u64 = 32;
const MOST_CONTEXTS: u64 = 4096;
const MOST_COUNTERS: u64 = 1024;
const NO_BACKEND: &str =
    "no counters: rocshmem::backend was not found, so rocSHMEM is absent or has no debug information";

struct Memory<'a> {
    ask: Ask<'a>,
    /// A wave's expressions would be the device's.
    on_host: String,
}

pub fn read(ask: Ask<'_>, host_thread: Option<&str>) -> Result<Counters, String> {
    let on_host = host_thread.map_or_else(String::new, |id| format!("thread apply {id} -q "));
    let mut memory = Memory { ask, on_host };
    let backend = memory.number("rocshmem::backend")?.ok_or(NO_BACKEND)?;
    if backend == 0 {
        return Err("no counters: rocSHMEM has not been initialised, or has been finalised".into());
    }
    let mut length = |member| {
        let bytes = memory.number(&format!("sizeof(((rocshmem::Context *) 0)->{member})"))?;
        Ok::<_, String>((bytes.ok_or(NO_BACKEND)? / 8).min(MOST_COUNTERS))
    };
    let (on_device, on_host) = (length("ctxStats")?, length("ctxHostStats")?);
    if on_device == 0 {
        return Err("no counters: rocSHMEM was built without -DPROFILE=ON".into());
    }
    let class = memory.backend_class()?;
    let contexts = memory
        .number("rocshmem::envvar::max_num_contexts.value")?
        .unwrap_or(USUAL_CONTEXTS)
        .min(MOST_CONTEXTS);
    let device = (0..contexts).map(|at| format!("&(({class} *) {backend:#x})->ctx_array[{at}].ctxStats"));
    let host = memory
        .host_contexts()?
        .into_iter()
        .map(|at| format!("&((rocshmem::Context *) {at:#x})->ctxHostStats"));
    let (device, host) = (memory.sum(device, on_device)?, memory.sum(host, on_host)?);
    Ok(Counters {
        pe: memory.number("rocshmem::backend->my_pe")?.map(|pe| pe as i64),
        device: named(&memory.run("ptype rocshmem::rocshmem_stats")?, "NUM_", device),
        host: named(&memory.run("ptype rocshmem::rocshmem_host_stats")?, "NUM_HOST_", host),
    })
}

impl Memory<'_> {
    fn run(&mut self, command: &str) -> Result<String, String> {
        let answer = (self.ask)(&format!(
            "with language c++ -- with width 0 -- with print object on -- {}{command}",
            self.on_host
        ));
        answer.map_err(|failure| format!("the counters were not read: {}", why(&failure, None)))
    }

    /// `None` if the expression has no value.
    fn number(&mut self, expression: &str) -> Result<Option<u64>, String> {
        // A warning may come with it, such as that the language is not the frame's.
        let answer = self.run(&format!(r#"printf "%lu\n", (unsigned long) ({expression})"#))?;
        Ok(answer.lines().find_map(|line| line.parse().ok()))
    }

    fn words(&mut self, address: &str, count: u64) -> Result<Vec<u64>, String> {
        let answer = self.run(&format!("x/{count}gu {address}"))?;
        let rows = answer.lines().filter_map(|line| Some(line.split_once(":\t")?.1));
        let words: Vec<u64> =
            rows.flat_map(str::split_whitespace).filter_map(|word| word.parse().ok()).collect();
        let said = answer.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
        Some(words)
            .filter(|words| words.len() as u64 == count)
            .ok_or_else(|| format!("the counters cannot be read: {}", said.trim()))
    }

    fn sum(&mut self, mut arrays: impl Iterator<Item = String>, length: u64) -> Result<Vec<u64>, String> {
        arrays.try_fold(vec![0; length as usize], |sums: Vec<u64>, array| {
            Ok(sums
                .into_iter()
                .zip(self.words(&array, length)?)
                .map(|(sum, count)| sum.saturating_add(count))
                .collect())
        })
    }

    /// From its virtual table, or else from the tag that the device uses in place of one.
    fn backend_class(&mut self) -> Result<String, String> {
        let known = ["IPC", "GDA", "RO"];
        let object = self.run("output rocshmem::backend")?;
        let tag = self.run("output rocshmem::backend->type")?;
        let class = known.into_iter().find(|name| {
            object.contains(&format!("::{name}Backend ")) || tag.contains(&format!("{name}_BACKEND"))
        });
        class
            .map(|name| format!("rocshmem::{name}Backend"))
            .ok_or_else(|| "the counters cannot be read: the backend is of an unknown kind".into())
    }

    fn host_contexts(&mut self) -> Result<Vec<u64>, String> {
        let list = "rocshmem::backend->list_of_ctxs._M_impl";
        let count = self.number(&format!("{list}._M_finish - {list}._M_start"))?;
        let count = count
            .ok_or("the counters cannot be read: list_of_ctxs is not libstdc++'s vector")?
            .min(MOST_CONTEXTS);
        let listed = if count == 0 { Vec::new() } else { self.words(&format!("{list}._M_start"), count)? };
        let default = self.number("rocshmem::ROCSHMEM_HOST_CTX_DEFAULT.ctx_opaque")?;
        Ok(distinct(listed.into_iter().chain(default).filter(|&address| address != 0)))
    }
}

/// The counts that are not zero, named from "type = enum … {rocshmem::NUM_PUT, rocshmem::NUM_GET = 3, …}".
fn named(declaration: &str, prefix: &str, counts: Vec<u64>) -> Vec<(String, u64)> {
    let list =
        declaration.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map_or("", |(list, _)| list);
    let mut names = vec![None; counts.len()];
    let mut next = 0;
    for (name, value) in list.split(',').map(|item| item.split_once('=').unwrap_or((item, ""))) {
        let at = value.trim().parse().unwrap_or(next);
        let name =
            name.trim().rsplit("::").next().and_then(|name| name.strip_prefix(prefix)).map(str::to_lowercase);
        names.get_mut(at).into_iter().for_each(|slot| slot.clone_from(&name));
        next = at.saturating_add(1);
    }
    let all = names.into_iter().zip(counts).enumerate().filter(|(_, (_, count))| *count > 0);
    all.map(|(at, (name, count))| (name.unwrap_or_else(|| format!("counter {at}")), count)).collect()
}
