//! What `/proc` says about a process. The public functions are cheap enough to call every second.

mod counters;
mod descriptors;
mod environment;
mod files;
mod maps;
mod named;
mod process;
pub(crate) mod program;
mod stat;
mod syscall;
mod tree;

pub(crate) use counters::{Counters, ThreadCounters, ThreadIds};
pub use descriptors::open_files;
pub(crate) use descriptors::{Descriptor, MOST_DESCRIPTORS};
pub use environment::{environment, known_environment};
pub(crate) use files::{field, link, numbered_entries, open_plain, read};
pub use maps::{Mapping, loaded_name};
pub use named::named;
pub use process::{
    Pulse, anonymous_bytes, has_inner_pid, is_ours, own_id, pulse, stack_top, thread_exists, thread_names,
    threads, zombie_status,
};
pub(crate) use process::{live_thread, process_state, scheduled, thread_cpu_ns};
pub use program::{is_python, program, program_of, safe_thread_name};
pub(crate) use stat::Stat;
pub(crate) use syscall::{Futex, InKernel, wait_channel};
pub use tree::{descendants, zombies};
