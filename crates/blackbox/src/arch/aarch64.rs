//! Arm's 64-bit ABI. The library is not marked for branch target identification, so no stub needs a landing pad.

use core::arch::{asm, naked_asm};
use core::ffi::CStr;

use gpuwhy_ring::{Caller, Form};

use super::{Rule, syscall};
use crate::thunks::THUNKS;

pub const DLSYM_VERSION: &CStr = c"GLIBC_2.17";
/// A kernel has pages of 4, 16 or 64 KiB.
pub const LARGEST_PAGE: usize = 64 << 10;

pub mod numbers {
    pub const SYS_FCNTL: usize = 25;
    pub const SYS_FTRUNCATE: usize = 46;
    pub const SYS_CLOSE: usize = 57;
    pub const SYS_NANOSLEEP: usize = 101;
    pub const SYS_RT_SIGPROCMASK: usize = 135;
    pub const SYS_GETRLIMIT: usize = 163;
    pub const SYS_PRCTL: usize = 167;
    pub const SYS_GETEUID: usize = 175;
    pub const SYS_GETTID: usize = 178;
    pub const SYS_SOCKET: usize = 198;
    pub const SYS_CONNECT: usize = 203;
    pub const SYS_GETSOCKOPT: usize = 209;
    pub const SYS_SENDMSG: usize = 211;
    pub const SYS_MUNMAP: usize = 215;
    pub const SYS_MMAP: usize = 222;
    pub const SYS_MPROTECT: usize = 226;
    pub const SYS_MADVISE: usize = 233;
    pub const SYS_GETPID: usize = 172;
    pub const SYS_FUTEX: usize = 98;
    pub const SYS_CLOCK_GETTIME: usize = 113;
    pub const SYS_MEMFD_CREATE: usize = 279;
}

/// The registers' numbers in `.eh_frame`.
pub mod dwarf {
    pub const FP: usize = 29;
    pub const RETURN_ADDRESS: usize = 30;
    pub const SP: usize = 31;
}

/// What [`enter`] leaves on the stack. The caller's frame follows, and begins with any further arguments.
#[repr(C)]
pub struct Saved {
    pub fp: u64,
    pub return_address: u64,
    pub registers: [usize; 8],
}

/// The registers of the function that this is in, for where no stub has saved its caller's.
#[inline(always)]
pub fn caller() -> Caller {
    let (pc, sp, fp);
    // SAFETY: it only reads registers. Naming the link register makes the function save it before this place.
    unsafe {
        asm!("adr {}, .", "mov {}, sp", "mov {}, x29", out(reg) pc, out(reg) sp, out(reg) fp, out("lr") _, options(nomem, preserves_flags))
    };
    Caller { pc, sp, fp }
}

/// Every stub jumps here with its number in `w9`.
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-80]!",
        ".cfi_def_cfa_offset 80",
        ".cfi_offset x29, -80",
        ".cfi_offset x30, -72",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "stp x2, x3, [sp, #32]",
        "stp x4, x5, [sp, #48]",
        "stp x6, x7, [sp, #64]",
        "mov x0, sp",
        "mov w1, w9",
        "bl {handle}",
        "ldp x29, x30, [sp], #80",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        handle = sym crate::call::handle,
    )
}

/// Exports a driver symbol as a stub whose number is its form's index.
macro_rules! export {
    ($symbol:expr) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn stub() {
                core::arch::naked_asm!(
                    "mov w9, #{number}",
                    "b {enter}",
                    number = const gpuwhy_ring::Form::of_symbol($symbol.as_bytes()).unwrap().index(),
                    enter = sym crate::arch::enter,
                )
            }
        };
    };
}
pub(crate) use export;

/// The address of a function, or 0 where the C library lacks it. A strong reference would stop the program.
macro_rules! weak {
    ($symbol:literal) => {{
        let address: usize;
        core::arch::asm!(
            concat!(".weak ", $symbol),
            concat!("adrp {0}, :got:", $symbol),
            concat!("ldr {0}, [{0}, :got_lo12:", $symbol, "]"),
            out(reg) address,
            options(nostack, readonly, preserves_flags),
        );
        address
    }};
}
pub(crate) use weak;

/// The thunks' stubs, numbered after the exports.
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    naked_asm!(
        ".set .Lnumber, {first}",
        ".rept {count}",
        "movz w9, #.Lnumber",
        "b {enter}",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        first = const Form::COUNT,
        count = const THUNKS,
        enter = sym enter,
    )
}

pub fn thunk(index: usize) -> usize {
    thunks as *const () as usize + 8 * index
}

/// What `dlsym` does depends on its return address, so a lookup that is not ours must be passed on by a jump.
/// The next one may have a landing pad, which takes a jump only through `x16` or `x17`.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlsym() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "mov x2, x30",
        "bl {answer}",
        "mov x16, x1",
        "ldp x2, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x16, 2f",
        "mov x0, x2",
        "br x16",
        "2: ret",
        ".cfi_endproc",
        answer = sym crate::dlsym::answer,
    )
}

/// # Safety
/// The arguments are valid for the system call.
#[inline(always)]
pub unsafe fn raw_syscall(number: usize, arg: impl Fn(usize) -> usize) -> isize {
    let result;
    // SAFETY: as the caller promises.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") arg(0) => result,
            in("x1") arg(1), in("x2") arg(2), in("x3") arg(3), in("x4") arg(4), in("x5") arg(5),
            options(nostack),
        );
    }
    result
}

pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Result<usize, u8> {
    const SYS_READLINKAT: usize = 78;
    const AT_FDCWD: usize = -100isize as usize;
    // SAFETY: it fills no more than the buffer.
    unsafe {
        syscall(
            SYS_READLINKAT,
            [AT_FDCWD, path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()],
        )
    }
}

/// Fetches the cache line in which `place` ends.
#[inline(always)]
pub fn prefetch_to_write<T>(place: &T) {
    // SAFETY: it is only a hint.
    unsafe {
        asm!("prfum pstl1keep, [{}, #{}]", in(reg) place, const size_of::<T>() - 1, options(nostack, preserves_flags, readonly))
    }
}

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: it only traps.
    unsafe { asm!("udf #0", options(noreturn)) }
}

/// Code that is built with pointer authentication saves its return addresses with a signature.
#[inline(always)]
pub fn unsigned(mut return_address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which does nothing on a processor that lacks it.
    unsafe { asm!("hint #7", inout("lr") return_address, options(pure, nomem, nostack, preserves_flags)) };
    return_address
}

/// The frame pointer and the return address are saved as a pair: by GCC near the bottom of the frame, and by LLVM
/// near its top.
impl Rule {
    /// Into 24 bits, and never 0.
    pub fn pack(self) -> Option<u32> {
        let is_low = self.saved_pc >= 512;
        let place = if is_low { self.frame.checked_sub(self.saved_pc)? } else { self.saved_pc };
        let fits = self.frame.is_multiple_of(16)
            && (16..1 << 19).contains(&self.frame)
            && place.is_multiple_of(8)
            && place < 512
            && self.saved_pc != 0
            && (self.saved_fp == 0 || self.saved_fp == self.saved_pc + 8);
        let flags = u32::from(is_low) << 2 | u32::from(self.saved_fp != 0) << 1 | u32::from(self.from_fp);
        fits.then_some((self.frame / 16) << 9 | (place / 8) << 3 | flags)
    }

    #[inline(always)]
    pub fn unpack(packed: u32) -> Option<Self> {
        let (frame, place) = ((packed >> 9) * 16, (packed >> 3 & 63) * 8);
        let saved_pc = if packed & 4 != 0 { frame.wrapping_sub(place) } else { place };
        let saved_fp = if packed & 2 != 0 { saved_pc.wrapping_add(8) } else { 0 };
        (packed != 0).then_some(Self { from_fp: packed & 1 != 0, frame, saved_pc, saved_fp })
    }
}
