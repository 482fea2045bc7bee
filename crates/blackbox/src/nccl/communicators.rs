//! The plugin's context for each communicator, and its entry in the shared memory.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use gpuwhy_ring::flag;
use gpuwhy_ring::nccl::{Facts, MAX_COMMUNICATORS};

use crate::arch::ticks;
use crate::process::{self, Region};
use crate::sys::syscall;
use crate::{names, sys};

/// Where NCCL does not tell the size, sends and receives are counted for this many peers.
const UNTOLD_SIZE: u32 = 1 << 17;

pub struct Context {
    /// 0 in a free one.
    number: AtomicU32,
    is_named: AtomicBool,
    is_captured: AtomicBool,
    has_theirs: AtomicBool,
    theirs: AtomicUsize,
    /// A mapping of counters, and how many: the collectives', and then each peer's sends and receives.
    counters: AtomicUsize,
    counter_count: AtomicUsize,
}

/// The last is for communicators that are neither recorded nor known to the user's plugin.
static CONTEXTS: [Context; MAX_COMMUNICATORS + 1] = [const {
    Context {
        number: AtomicU32::new(0),
        is_named: AtomicBool::new(false),
        is_captured: AtomicBool::new(false),
        has_theirs: AtomicBool::new(false),
        theirs: AtomicUsize::new(0),
        counters: AtomicUsize::new(0),
        counter_count: AtomicUsize::new(0),
    }
}; MAX_COMMUNICATORS + 1];

impl Context {
    #[inline(always)]
    pub fn at(address: usize) -> Option<&'static Self> {
        CONTEXTS.get(address.wrapping_sub(CONTEXTS.as_ptr() as usize) / size_of::<Self>())
    }

    pub fn nobodys() -> usize {
        &raw const CONTEXTS[MAX_COMMUNICATORS] as usize
    }

    /// Gives its address. `told` is its id, name, size and rank.
    ///
    /// # Safety
    /// The name is null or a C string, and `get_version` is 0 or `ncclGetVersion`.
    pub unsafe fn create(
        told: Option<(u64, usize, u32, u32)>,
        theirs: Option<usize>,
        get_version: usize,
        is_miscounted: bool,
    ) -> Option<usize> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let region = process::region()?;
        let claim = |_| {
            let number = NEXT.fetch_add(1, Relaxed);
            let context = &CONTEXTS[number as usize % MAX_COMMUNICATORS];
            context.number.compare_exchange(0, number, Acquire, Relaxed).ok().map(|_| (number, context))
        };
        let Some((number, context)) = (0..MAX_COMMUNICATORS).find_map(claim) else {
            process::raise(flag::COMMUNICATORS_FULL);
            return None;
        };
        let (id, name, size, rank) = told.unwrap_or_default();
        let count = 1 + 2 * if size == 0 { UNTOLD_SIZE } else { size } as usize;
        // SAFETY: a new mapping; and as the caller promises.
        let (counters, name) = unsafe {
            if let Some(get) =
                core::mem::transmute::<usize, Option<extern "C" fn(*mut u32) -> i32>>(get_version)
            {
                get(region.header().nccl_version.as_ptr());
            }
            let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            (
                syscall!(SYS_mmap, 0, 4 * count, libc::PROT_READ | libc::PROT_WRITE, kind, usize::MAX, 0),
                sys::text(name).filter(|name| !name.is_empty()),
            )
        };
        context.counters.store(counters.unwrap_or(0), Relaxed);
        context.counter_count.store(if counters.is_ok() { count } else { 0 }, Relaxed);
        context.theirs.store(theirs.unwrap_or(0), Relaxed);
        context.has_theirs.store(theirs.is_some(), Relaxed);
        context.is_captured.store(false, Relaxed);
        context.is_named.store(told.is_some(), Relaxed);
        let name = name.map_or(0, |name| names::intern(region, name.get(..256).unwrap_or(name)));
        publish(
            region,
            &Facts {
                number,
                id,
                size,
                rank,
                name,
                created_ticks: ticks(),
                is_miscounted,
                ..Facts::default()
            },
        );
        Some(context as *const Self as usize)
    }

    #[inline(always)]
    pub fn theirs(&self) -> Option<usize> {
        self.has_theirs.load(Relaxed).then(|| self.theirs.load(Relaxed))
    }

    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.number.load(Relaxed)
    }

    /// Before 2.27, the id and the rank come with each collective.
    #[inline(always)]
    pub fn name(&self, id: u64, rank: u32) {
        if id != 0 && !self.is_named.load(Relaxed) {
            self.is_named.store(true, Relaxed);
            self.change(|facts| Facts { id, rank, ..facts });
        }
    }

    #[inline(always)]
    pub fn note_capture(&self) {
        if !self.is_captured.swap(true, Relaxed) {
            self.change(|facts| Facts { is_captured: true, ..facts });
        }
    }

    #[cold]
    pub fn miscount_all() {
        let used = CONTEXTS.iter().filter(|context| context.number() != 0);
        used.for_each(|context| context.change(|facts| Facts { is_miscounted: true, ..facts }));
    }

    /// Counts one more, and gives the sum; or 0 without such a counter. One thread at a time uses a communicator.
    #[inline(always)]
    pub fn count(&self, index: usize) -> u32 {
        if index >= self.counter_count.load(Relaxed) {
            return 0;
        }
        // SAFETY: the mapping has that many, until the communicator is destroyed.
        let counter = unsafe { &*(self.counters.load(Relaxed) as *const AtomicU32).add(index) };
        let sum = counter.load(Relaxed).wrapping_add(1);
        counter.store(sum, Relaxed);
        sum
    }

    pub fn destroy(&self) {
        self.change(|facts| Facts { is_destroyed: true, ..facts });
        if let count @ 1.. = self.counter_count.swap(0, Relaxed) {
            // SAFETY: NCCL tells of no collective of a communicator that it has freed.
            let _ = unsafe { syscall!(SYS_munmap, self.counters.load(Relaxed), 4 * count) };
        }
        self.number.store(0, Release);
    }

    #[cold]
    fn change(&self, change: impl FnOnce(Facts) -> Facts) {
        let number = self.number();
        if let Some(region) = process::existing_region()
            && let Some(facts) =
                region.header().communicator(number).get().filter(|facts| facts.number == number)
        {
            publish(region, &change(facts));
        }
    }
}

#[inline(never)]
fn publish(region: Region, facts: &Facts) {
    region.header().communicator(facts.number).set(facts);
    region.header().communicator_changes.fetch_add(1, Release);
}
