//! Where the job's calls come in: stubs that leave the caller's arguments alone. The driver's symbols are exported
//! as such, for programs that are linked against it.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod stubs;

use stubs::export;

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
