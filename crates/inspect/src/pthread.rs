//! Recognises glibc's mutexes and joins from a futex call and the memory that it waits on.

use gpuwhy_recording::snapshot::{LockKind, LockWait};

use crate::memory::Memory;
use crate::native::AddressSpace;
use crate::proc::{Futex, InKernel, Mapping, ThreadIds};

/// Where glibc's `struct pthread` keeps the kernel's thread id.
const TID_OFFSET: u64 = if cfg!(target_arch = "aarch64") { 0xd0 } else { 0x2d0 };
/// The kernel's `PID_MAX_LIMIT`.
const MOST_TIDS: u32 = 1 << 22;
const CONTENDED: u32 = 2;

/// The live thread that a `pthread_t` stands for.
pub fn thread_id(memory: &Memory, ids: &ThreadIds, pthread: u64) -> Option<u32> {
    ids.live(memory.u32(pthread, TID_OFFSET)?)
}

pub fn lock_wait(
    memory: &Memory,
    space: &AddressSpace,
    ids: &ThreadIds,
    blocked: &InKernel,
) -> Option<LockWait> {
    let futex = blocked.futex().filter(|futex| !futex.timed)?;
    // OpenMP and others make futex calls of their own, on words that mean something else.
    let is_libc = |mapping: &Mapping| {
        ["libc.so", "libc-", "libpthread"].iter().any(|n| mapping.file_name().starts_with(n))
    };
    if !is_libc(space.mapping(blocked.pc)?) && space.find(is_libc).is_some() {
        return None;
    }
    let (kind, owner) = match futex {
        Futex { private: true, operation: libc::FUTEX_WAIT, expected: CONTENDED, .. }
        | Futex { private: true, operation: libc::FUTEX_LOCK_PI, .. } => {
            let owner = mutex_owner(memory.array(futex.address, 0)?)?;
            (LockKind::Mutex, ids.live(owner).unwrap_or(owner))
        }
        // The kernel clears and wakes the word that holds a thread's id when the thread ends.
        Futex { private: false, operation: libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, expected, .. } => {
            let joined = thread_id(memory, ids, futex.address.checked_sub(TID_OFFSET)?)?;
            (LockKind::Join, ids.live(expected).filter(|&tid| tid == joined)?)
        }
        _ => return None,
    };
    Some(LockWait { kind, address: futex.address, owner: Some(owner) })
}

/// `None` unless the bytes are a held `pthread_mutex_t`. glibc's inner locks, as in `malloc` and `FILE`,
/// wait in the same way but record no thread id.
fn mutex_owner(bytes: [u8; 20]) -> Option<u32> {
    // The four types, priority inheritance and the two elision flags.
    const KINDS: u32 = 3 | 32 | 256 | 512;
    let [lock, _count, owner, users, kind] =
        std::array::from_fn(|i| u32::from_ne_bytes(bytes.as_chunks().0[i]));
    // Threads that wait on a condition count as users of its mutex. The top half of a pointer is larger.
    let held = lock != 0 && (1..MOST_TIDS).contains(&owner) && (1..0x4000).contains(&users);
    (held && kind & !KINDS == 0).then_some(owner)
}
