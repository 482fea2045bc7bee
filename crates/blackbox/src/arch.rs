//! The assembly: entry stubs that leave the caller's arguments alone, system calls and the clock.

use core::arch::{asm, naked_asm};

use gpuwhy_ring::{Caller, Form};

use crate::thunks::THUNKS;

pub const DLSYM_VERSION: &core::ffi::CStr = c"GLIBC_2.2.5";

/// No wrapped function takes more arguments, a float or a struct of more than one word.
pub type Args = [usize; 11];

/// The stack as [`enter`] leaves it. It ends in the caller's frame, past the last real argument.
#[repr(C)]
pub struct Stack {
    registers: [usize; 6],
    fp: u64,
    return_address: u64,
    rest: [usize; 5],
}

impl Stack {
    #[inline(always)]
    pub fn args(&self) -> Args {
        let ([a, b, c, d, e, f], [g, h, i, j, k]) = (self.registers, self.rest);
        [a, b, c, d, e, f, g, h, i, j, k]
    }

    #[inline(always)]
    pub fn caller(&self) -> Caller {
        Caller { pc: self.return_address.wrapping_sub(1), sp: self.rest.as_ptr() as u64, fp: self.fp }
    }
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
/// `function` takes at most these arguments.
#[inline(always)]
pub unsafe fn forward(function: usize, [a, b, c, d, e, f, g, h, i, j, k]: Args) -> i32 {
    type W = usize;
    type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> i32;
    // SAFETY: the caller cleans up the arguments in this ABI, so the callee ignores those it does not take.
    unsafe { core::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h, i, j, k) }
}

/// Unlike glibc's wrappers, this leaves `errno` alone, is no cancellation point and cannot be interposed.
///
/// # Safety
/// The arguments are valid for the system call.
pub unsafe fn syscall<const N: usize>(number: usize, args: [usize; N]) -> Result<usize, u8> {
    let arg = |index| args.get(index).copied().unwrap_or(0);
    let result: isize;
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
    if (-4095..0).contains(&result) { Err(result.wrapping_neg() as u8) } else { Ok(result as usize) }
}

#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86_64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Fetches the cache line in which `place` ends.
#[inline(always)]
pub fn prefetch_to_write<T>(place: &T) {
    // SAFETY: it is only a hint.
    unsafe {
        asm!("prefetchw [{} + {}]", in(reg) place, const size_of::<T>() - 1, options(nostack, preserves_flags, readonly))
    }
}
