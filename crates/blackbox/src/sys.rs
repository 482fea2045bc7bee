//! All that the black box takes from glibc and the kernel. Every symbol is in glibc 2.17.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub use crate::arch::numbers::*;
use crate::arch::{syscall, weak};

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
pub const RTLD_LAZY_NOLOAD: c_int = 1 | 4;

pub const PROT_READ_WRITE: usize = 3;

pub const RLIMIT_FSIZE: usize = 1;
pub const RLIMIT_STACK: usize = 3;
pub const RLIMIT_AS: usize = 9;

/// The leading fields of `dl_phdr_info`.
#[repr(C)]
pub struct PhdrInfo {
    pub base: usize,
    pub path: *const c_char,
    pub headers: *const ProgramHeader,
    pub count: u16,
}

#[repr(C)]
pub struct ProgramHeader {
    pub kind: u32,
    pub flags: u32,
    _offset: usize,
    pub address: usize,
    _physical: usize,
    _file_size: usize,
    pub size: usize,
    _align: usize,
}

type Handler = Option<extern "C" fn()>;
type Visitor = unsafe extern "C" fn(*const PhdrInfo, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    pub fn dlopen(path: *const c_char, flags: c_int) -> usize;
    pub fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int;
    pub fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(usize)) -> c_int;
    pub fn strndup(text: *const u8, most: usize) -> usize;
    pub safe fn pthread_self() -> usize;
    pub safe fn pthread_getspecific(key: c_uint) -> usize;
    pub safe fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
}

/// `dlvsym`, which musl lacks.
pub fn dlvsym() -> Option<unsafe extern "C" fn(usize, *const c_char, *const c_char) -> usize> {
    // SAFETY: that is its signature, and 0 is `None`.
    unsafe { core::mem::transmute(weak!("dlvsym")) }
}

/// `pthread_atfork` as glibc exports it. musl lacks it.
pub fn register_atfork() -> Option<unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int> {
    // SAFETY: that is its signature, and 0 is `None`.
    unsafe { core::mem::transmute(weak!("__register_atfork")) }
}

/// Whether the C library is a glibc older than 2.`minor`.
pub fn is_glibc_before(minor: u32) -> bool {
    // SAFETY: that is its signature, 0 is `None`, and it gives a C string.
    let version = unsafe {
        let get: Option<extern "C" fn() -> usize> = core::mem::transmute(weak!("gnu_get_libc_version"));
        get.and_then(|get| text(get()))
    };
    version.and_then(|version| number(version.strip_prefix(b"2.")?)).is_some_and(|own| own < minor)
}

/// Where the main thread's stack ends, or 0 under musl.
#[inline(always)]
pub fn main_stack_top() -> usize {
    // SAFETY: it is null or the address of a pointer.
    unsafe { (weak!("__libc_stack_end") as *const usize).as_ref().copied().unwrap_or(0) }
}

/// # Safety
/// The address can be read.
#[inline(always)]
pub unsafe fn load<T>(address: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { (address as *const T).read_unaligned() }
}

/// As many of these code points as fit.
pub fn utf8(units: impl Iterator<Item = u32>, buffer: &mut [u8]) -> &[u8] {
    let bytes = units.filter_map(char::from_u32).flat_map(|c| {
        let mut bytes = [0; 4];
        c.encode_utf8(&mut bytes);
        bytes.into_iter().take(c.len_utf8())
    });
    let length = buffer.iter_mut().zip(bytes).map(|(to, from)| *to = from).count();
    buffer.get(..length).unwrap_or_default()
}

/// Lends a variable's value. It cannot be kept, because the job may change its environment.
pub fn with_variable<T>(name: &CStr, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
    // SAFETY: `getenv` takes a C string and returns one or null.
    read(unsafe { text(getenv(name.as_ptr()) as usize) })
}

/// # Safety
/// `address` is null or points to a C string.
pub unsafe fn text<'a>(address: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (address != 0).then(|| unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes())
}

/// The decimal number with which `text` begins.
pub fn number(text: &[u8]) -> Option<u32> {
    let mut digits =
        text.iter().take_while(|byte| byte.is_ascii_digit()).map(|digit| u32::from(digit - b'0'));
    let first = digits.next()?;
    digits.try_fold(first, |n, digit| n.checked_mul(10)?.checked_add(digit))
}

pub fn limit(resource: usize) -> Result<usize, u8> {
    let mut limit = [usize::MAX; 2];
    // SAFETY: `limit` is an `rlimit`.
    unsafe { syscall(SYS_GETRLIMIT, [resource, limit.as_mut_ptr() as usize]) }.map(|_| limit[0])
}

pub fn process_id() -> u32 {
    // SAFETY: takes no argument.
    unsafe { syscall(SYS_GETPID, []) }.unwrap_or(0) as u32
}

pub fn thread_id() -> u32 {
    // SAFETY: takes no argument.
    unsafe { syscall(SYS_GETTID, []) }.unwrap_or(0) as u32
}

/// Closed when dropped.
pub struct Descriptor(pub usize);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall(SYS_CLOSE, [self.0]) };
    }
}
