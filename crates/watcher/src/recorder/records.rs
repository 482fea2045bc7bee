//! Makes one region's records into calls.

use gpuwhy_recording::snapshot::Site;
use gpuwhy_recording::{Call, Name};
use gpuwhy_ring::{FUNCTIONS, Record};

use super::clock::Clock;
use super::memory::Memory;
use super::names::NameCache;
use super::namespace::ThreadIds;
use super::sites::Sites;

pub struct Records {
    functions: Vec<Name>,
    pub names: NameCache,
    pub sites: Sites,
    pub threads: ThreadIds,
}

impl Default for Records {
    fn default() -> Self {
        let functions = FUNCTIONS.iter().map(|function| function.name.into()).collect();
        Self {
            functions,
            names: NameCache::default(),
            sites: Sites::default(),
            threads: ThreadIds::default(),
        }
    }
}

impl Records {
    pub fn site(&mut self, memory: &Memory, number: u32) -> Option<Site> {
        self.sites.get(memory, &mut self.names, number)
    }

    /// `None` for a record that is no driver call.
    pub fn call(&mut self, memory: &Memory, record: &Record, clock: &Clock) -> Option<Call> {
        let start_ns = clock.unix_ns(record.start);
        Some(Call {
            start_ns,
            duration_ns: if record.end == 0 { 0 } else { clock.unix_ns(record.end).saturating_sub(start_ns) },
            tid: self.threads.ours(record.tid),
            op: record.function()?.op,
            function: self.functions.get(usize::from(record.function))?.clone(),
            result: record.result,
            kernel: self.names.get(memory.names(), record.name),
            stream: record.handle(),
            a: record.a,
            b: record.b,
            site: self.site(memory, record.site()),
            message: None,
        })
    }
}
