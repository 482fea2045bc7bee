//! The driver's symbols, exported for programs that are linked against it.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpuwhy_ring::{FUNCTIONS, Form};

use crate::arch::export;
use crate::loaded;

macro_rules! exports {
    ($(($name:literal, $version:literal, $since:literal, $per_thread:tt, $($rest:tt)*))* ; $($others:tt)*) => {
        $(export!(concat!($name, $version)); per_thread!(concat!($name, $version), $per_thread);)*
    };
}

macro_rules! per_thread {
    ($symbol:expr, "") => {};
    ($symbol:expr, $suffix:literal) => {
        export!(concat!($symbol, $suffix));
    };
}

gpuwhy_ring::driver_functions!(exports);

/// The next definition of a symbol, found when it is first needed.
pub struct Next(AtomicUsize);

impl Next {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// 0 if there is none. The name comes in two parts, to be joined.
    #[inline(always)]
    pub fn get(&self, name: impl FnOnce() -> [&'static str; 2]) -> usize {
        match self.0.load(Relaxed) {
            0 => self.find(name()),
            address => address,
        }
    }

    #[cold]
    fn find(&self, name: [&str; 2]) -> usize {
        let address = loaded::function_after(loaded::ours(), name.map(str::as_bytes));
        self.0.store(address, Relaxed);
        address
    }
}

static DRIVER: [Next; Form::COUNT] = [const { Next::new() }; Form::COUNT];
pub static FUNC_GET_NAME: Next = Next::new();
pub static KERNEL_GET_NAME: Next = Next::new();

#[inline(always)]
pub fn target(stub: usize) -> (usize, Form) {
    let form = Form::from_index(stub);
    let name = || match FUNCTIONS.get(usize::from(form.row)) {
        Some(function) => [function.symbol, if form.per_thread { function.per_thread } else { "" }],
        None => ["", ""],
    };
    (DRIVER.get(stub).map_or(0, |next| next.get(name)), form)
}

/// The driver may be unloaded and come back at another address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: usize) -> i32 {
    static DLCLOSE: Next = Next::new();
    // SAFETY: glibc defines `dlclose`, with this signature, after this library.
    let result = unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(usize) -> i32>(DLCLOSE.get(|| ["dlclose", ""]))(
            handle,
        )
    };
    DRIVER.iter().chain([&FUNC_GET_NAME, &KERNEL_GET_NAME]).for_each(|next| next.0.store(0, Relaxed));
    crate::sites::doubt_addresses();
    result
}
