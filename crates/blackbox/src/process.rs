//! This process's shared memory, made at its first driver call.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use gpuwhy_ring::site::Sites;
use gpuwhy_ring::{Header, Layout, Names, RANK_VARIABLES, RINGS_MESSAGE, flag};

use crate::arch::{LARGEST_PAGE, syscall};
use crate::loaded;
use crate::sys::{self, Descriptor};
use crate::{fault, names, sites, watcher};

/// What a forked child must not inherit. The kernel zeroes these pages, even in a raw `fork` that runs no handler.
#[repr(C, align(4096))]
pub struct Private {
    _before: Margin,
    /// 0 at first, then [`OFF`] or a [`Region`].
    region: AtomicUsize,
    pub names: names::Cache,
    pub memo: sites::Memo,
    /// The site that stands for the latest `backward()`, or 0.
    pub backward: AtomicU32,
    _after: Margin,
}

/// Puts a page boundary on each side, whatever the size of a page. Old loaders align to no more than theirs.
type Margin = [u8; LARGEST_PAGE - 4096];

pub static PRIVATE: Private = Private {
    _before: [0; _],
    region: AtomicUsize::new(0),
    names: names::Cache::new(),
    memo: sites::Memo::new(),
    backward: AtomicU32::new(0),
    _after: [0; _],
};
const OFF: usize = 1;

/// Flags can be raised before there is a region, and they hold for forked children too.
static FLAGS: AtomicU32 = AtomicU32::new(0);

/// A mapping that is never unmapped: its address, with the number of its rings in the low bits.
#[derive(Clone, Copy)]
pub struct Region(usize);

impl Region {
    #[inline(always)]
    pub fn base(self) -> usize {
        self.0 & !0xfff
    }

    #[inline(always)]
    pub fn layout(self) -> Layout {
        Layout::with_rings(self.0 & 0xfff)
    }

    pub fn header(self) -> &'static Header {
        // SAFETY: the mapping begins with a header, which is all atomics.
        unsafe { &*(self.base() as *const Header) }
    }

    pub fn names(self) -> Names<'static> {
        let start = (self.base() + Layout::NAMES_AT) as *const _;
        // SAFETY: the layout has this many bytes there.
        Names(unsafe { core::slice::from_raw_parts(start, self.layout().name_bytes) })
    }

    pub fn sites(self) -> Sites<'static> {
        let start = (self.base() + self.layout().sites_at()) as *const _;
        // SAFETY: the layout has this many there.
        Sites(unsafe { core::slice::from_raw_parts(start, self.layout().sites()) })
    }
}

#[inline(always)]
pub fn existing_region() -> Option<Region> {
    Some(PRIVATE.region.load(Acquire)).filter(|region| *region > OFF).map(Region)
}

#[cold]
pub fn region() -> Option<Region> {
    if PRIVATE.region.load(Acquire) == 0 {
        start();
    }
    existing_region()
}

pub fn raise(flags: u32) {
    let flags = FLAGS.fetch_or(flags, SeqCst) | flags;
    core::sync::atomic::fence(SeqCst);
    if let Some(region) = existing_region() {
        region.header().flags.fetch_or(flags, Relaxed);
    }
}

/// For kernels before 4.14, which cannot wipe on fork.
pub fn forget_parent() {
    const MADV_DONTNEED: usize = 4;
    if PRIVATE.region.load(Relaxed) != 0 {
        advise_private(MADV_DONTNEED);
    }
}

fn advise_private(advice: usize) {
    let start = &raw const PRIVATE as usize;
    let [from, to] =
        [start + size_of::<Margin>(), start + size_of::<Private>()].map(|at| at & !(LARGEST_PAGE - 1));
    // SAFETY: these are anonymous pages of the static, and all zeros is its first state.
    let _ = unsafe { syscall(sys::SYS_MADVISE, [from, to - from, advice]) };
}

/// Threads that race each make a region, and all but one throw theirs away. So none ever waits.
fn start() {
    const MADV_WIPEONFORK: usize = 18;
    advise_private(MADV_WIPEONFORK);
    let publish = |value| PRIVATE.region.compare_exchange(0, value, SeqCst, Acquire).is_ok();
    let Some(connection) = watcher::connect() else {
        publish(OFF);
        return;
    };
    match map() {
        Ok((region, memory)) if publish(region.0) => {
            describe(region.header());
            connection.send(RINGS_MESSAGE, Some(&memory));
        }
        // SAFETY: no other thread has seen this mapping.
        Ok((region, _)) => _ = unsafe { syscall(sys::SYS_MUNMAP, [region.base(), region.layout().bytes()]) },
        Err(errno) if publish(OFF) => connection.send(errno, None),
        Err(_) => {}
    }
}

fn map() -> Result<(Region, Descriptor), u8> {
    const EFBIG: u8 = 27;
    const RLIMIT_AS: usize = 9;
    // Under `ulimit -v`, what the rings take is missing to the job.
    let layout = Layout::within(file_limit()?.min(limit(RLIMIT_AS)? / 64)).ok_or(EFBIG)?;
    let (base, memory) = map_sealed(layout.bytes())?;
    // Rings stay inaccessible until they are claimed, so that `mlockall` does not fill them in.
    // SAFETY: the mapping was just made.
    unsafe { syscall(sys::SYS_MPROTECT, [base, layout.ring_at(0), sys::PROT_READ_WRITE]) }?;
    Ok((Region(base | layout.rings), memory))
}

/// Growing a file past `ulimit -f` would kill the job with SIGXFSZ.
pub fn file_limit() -> Result<usize, u8> {
    const RLIMIT_FSIZE: usize = 1;
    limit(RLIMIT_FSIZE)
}

fn limit(resource: usize) -> Result<usize, u8> {
    let mut limit = [usize::MAX; 2];
    // SAFETY: `limit` is an `rlimit`.
    unsafe { syscall(sys::SYS_GETRLIMIT, [resource, limit.as_mut_ptr() as usize]) }.map(|_| limit[0])
}

/// A sealed memfd takes no room in `/dev/shm` or on a disk that can fill, and no one can truncate it. It is
/// mapped without access.
pub fn map_sealed(bytes: usize) -> Result<(usize, Descriptor), u8> {
    const MFD_CLOEXEC_ALLOW_SEALING: usize = 3;
    const F_ADD_SEALS: usize = 1033;
    const SEAL_SEAL_SHRINK_GROW: usize = 7;
    const MAP_SHARED: usize = 1;
    const MADV_DONTDUMP: usize = 16;
    // SAFETY: each call takes plain numbers, a constant string, or the mapping that was just made.
    unsafe {
        let name = c"gpuwhy".as_ptr() as usize;
        let memory = Descriptor(syscall(sys::SYS_MEMFD_CREATE, [name, MFD_CLOEXEC_ALLOW_SEALING])?);
        syscall(sys::SYS_FTRUNCATE, [memory.0, bytes])?;
        syscall(sys::SYS_FCNTL, [memory.0, F_ADD_SEALS, SEAL_SEAL_SHRINK_GROW])?;
        let base = syscall(sys::SYS_MMAP, [0, bytes, 0, MAP_SHARED, memory.0, 0])?;
        let _ = syscall(sys::SYS_MADVISE, [base, bytes, MADV_DONTDUMP]);
        Ok((base, memory))
    }
}

fn describe(header: &Header) {
    for (rank, name) in header.ranks.iter().zip(RANK_VARIABLES) {
        let number = sys::with_variable(name, |value| sys::number(value?));
        rank.store(number.map_or(0, |n| n.wrapping_add(1)), Relaxed);
    }
    sys::with_variable(c"GPUWHY_CALL_SITES", |wanted| {
        sites::OFF.fetch_or(wanted == Some(b"0"), Relaxed);
        sites::ALL.store(wanted == Some(b"all"), Relaxed);
    });
    fault::decide();
    // A hook ahead of ours hides who calls `dlsym`, and an injected tool may carry CUPTI under any name.
    let hooked = !loaded::is_ours(loaded::function_after(0, [b"dlsym", b""]));
    let injected = sys::with_variable(c"CUDA_INJECTION64_PATH", |path| matches!(path, Some([_, ..])));
    raise(if hooked || injected { flag::CUPTI_UNSEEN } else { 0 });
}
