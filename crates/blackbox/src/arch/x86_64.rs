//! The System V ABI of x86_64.

use core::arch::{asm, naked_asm};
use core::ffi::CStr;

use gpuwhy_ring::{Caller, Form};

use super::{Rule, syscall};
use crate::thunks::THUNKS;

pub const DLSYM_VERSION: &CStr = c"GLIBC_2.2.5";
pub const LARGEST_PAGE: usize = 4 << 10;

pub mod numbers {
    pub const SYS_CLOSE: usize = 3;
    pub const SYS_MMAP: usize = 9;
    pub const SYS_MPROTECT: usize = 10;
    pub const SYS_MUNMAP: usize = 11;
    pub const SYS_RT_SIGPROCMASK: usize = 14;
    pub const SYS_MADVISE: usize = 28;
    pub const SYS_NANOSLEEP: usize = 35;
    pub const SYS_SOCKET: usize = 41;
    pub const SYS_CONNECT: usize = 42;
    pub const SYS_SENDMSG: usize = 46;
    pub const SYS_GETSOCKOPT: usize = 55;
    pub const SYS_FCNTL: usize = 72;
    pub const SYS_FTRUNCATE: usize = 77;
    pub const SYS_GETRLIMIT: usize = 97;
    pub const SYS_GETEUID: usize = 107;
    pub const SYS_PRCTL: usize = 157;
    pub const SYS_GETTID: usize = 186;
    pub const SYS_GETPID: usize = 39;
    pub const SYS_FUTEX: usize = 202;
    pub const SYS_CLOCK_GETTIME: usize = 228;
    pub const SYS_MEMFD_CREATE: usize = 319;
}

/// The registers' numbers in `.eh_frame`.
pub mod dwarf {
    pub const FP: usize = 6;
    pub const SP: usize = 7;
    pub const RETURN_ADDRESS: usize = 16;
}

/// What [`enter`] leaves on the stack. The caller's frame follows, and begins with any further arguments.
#[repr(C)]
pub struct Saved {
    pub registers: [usize; 6],
    pub fp: u64,
    pub return_address: u64,
}

/// The registers of the function that this is in, for where no stub has saved its caller's.
#[inline(always)]
pub fn caller() -> Caller {
    let (pc, sp, fp);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("2: lea {}, [rip + 2b]", "mov {}, rsp", "mov {}, rbp", out(reg) pc, out(reg) sp, out(reg) fp, options(nomem, preserves_flags))
    };
    Caller { pc, sp, fp }
}

/// Every stub jumps here with its number in `eax`.
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rbp, r9, r8, rcx, rdx, rsi, rdi",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, rsp",
        "mov esi, eax",
        "call {handle}",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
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
                    "mov eax, {number}",
                    "jmp {enter}",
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
            concat!("mov {}, [rip + ", $symbol, "@GOTPCREL]"),
            out(reg) address,
            options(nostack, readonly, preserves_flags),
        );
        address
    }};
}
pub(crate) use weak;

/// The thunks' stubs, numbered after the exports. The instructions are spelled out to fix their size.
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    naked_asm!(
        ".set .Lnumber, {first}",
        ".rept {count}",
        ".byte 0xb8", // mov eax, …
        ".long .Lnumber",
        ".byte 0xe9", // jmp …
        ".long {enter} - . - 4",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        first = const Form::COUNT,
        count = const THUNKS,
        enter = sym enter,
    )
}

pub fn thunk(index: usize) -> usize {
    thunks as *const () as usize + 10 * index
}

/// What `dlsym` does depends on its return address, so a lookup that is not ours must be passed on by a jump.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlsym() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        ".irp register, rdi, rsi, rdx",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "call {answer}",
        ".irp register, rcx, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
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
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2), in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Result<usize, u8> {
    const SYS_READLINK: usize = 89;
    // SAFETY: it fills no more than the buffer.
    unsafe { syscall(SYS_READLINK, [path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()]) }
}

/// Fetches the cache line in which `place` ends.
#[inline(always)]
pub fn prefetch_to_write<T>(place: &T) {
    // SAFETY: it is only a hint.
    unsafe {
        asm!("prefetchw [{} + {}]", in(reg) place, const size_of::<T>() - 1, options(nostack, preserves_flags, readonly))
    }
}

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: it only traps.
    unsafe { asm!("ud2", options(noreturn)) }
}

/// Return addresses have no signature here.
#[inline(always)]
pub fn unsigned(return_address: u64) -> u64 {
    return_address
}

/// A call puts the return address at the top of the frame.
impl Rule {
    /// Into 24 bits, and never 0.
    pub fn pack(self) -> Option<u32> {
        let (frame, saved) = (self.frame / 8, self.saved_fp / 8);
        let fits = self.frame.is_multiple_of(8) && (1..1 << 17).contains(&frame) && saved < 64;
        (fits && self.saved_pc <= 8).then(|| frame << 7 | saved << 1 | u32::from(self.from_fp))
    }

    #[inline(always)]
    pub fn unpack(packed: u32) -> Option<Self> {
        let (frame, saved_fp) = ((packed >> 7) * 8, (packed >> 1 & 63) * 8);
        (packed != 0).then_some(Self { from_fp: packed & 1 != 0, frame, saved_pc: 8, saved_fp })
    }
}
