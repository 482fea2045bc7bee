//! Offsets within CPython's structures on 64-bit Linux, for what py-spy does not expose.
//!
//! They come from `offsetof` on each version's own headers. Whatever is reached through them is checked by
//! its type's name, so a wrong offset loses evidence and does not invent any.

#[derive(Clone, Copy)]
pub struct Layout {
    /// In the interpreter's state.
    pub first_thread: u64,
    /// In a thread's state.
    pub ident: u64,
    pub frame: u64,
    /// In the `_PyCFrame` that stands between a thread and its frame in 3.11 and 3.12.
    pub inner_frame: Option<u64>,
    /// In a frame.
    pub previous: u64,
    pub code: u64,
    pub locals: u64,
    /// In a code object.
    pub stack_size: u64,
    pub handlers: Handlers,
}

/// How a frame records the `with` and `try` statements that it is inside.
#[derive(Clone, Copy)]
pub enum Handlers {
    /// A stack of blocks in the frame, after their count.
    Blocks { count: u64 },
    /// A table in the code object, looked up by the frame's instruction.
    Table { local_count: u64, bytecode: u64 },
}

pub const NEXT_THREAD: u64 = 8;
pub const VALUE_STACK: u64 = 64;
pub const INSTRUCTION: u64 = 56;
pub const EXCEPTION_TABLE: u64 = 40;

pub const TYPE: u64 = 8;
pub const TYPE_NAME: u64 = 24;
pub const BYTES_LENGTH: u64 = 16;
pub const BYTES_DATA: u64 = 32;
pub const BUILTIN_DEFINITION: u64 = 16;
pub const BUILTIN_SELF: u64 = 24;
pub const DESCRIPTOR_DEFINITION: u64 = 40;
pub const WEAKREF_TARGET: u64 = 16;

/// In a lock object: a pointer to a semaphore, or in later versions a `PyMutex` itself.
pub const LOCK: u64 = 16;
pub const RLOCK_OWNER: u64 = 24;
/// In a `ThreadHandle`, from 3.13.
pub const HANDLE_IDENT: u64 = 32;
pub const HANDLE_EXITING: u64 = 57;

impl Layout {
    pub fn of(major: u64, minor: u64) -> Option<Self> {
        let blocks = |ident, locals, stack_size, count| Self {
            first_thread: 8,
            ident,
            frame: 24,
            inner_frame: None,
            previous: 24,
            code: 32,
            locals,
            stack_size,
            handlers: Handlers::Blocks { count },
        };
        let table = |local_count, bytecode| Handlers::Table { local_count, bytecode };
        let v3_13 = Self {
            first_thread: 7344,
            ident: 152,
            frame: 72,
            inner_frame: None,
            previous: 8,
            code: 0,
            locals: 72,
            stack_size: 64,
            handlers: table(72, 200),
        };
        Some(match (major, minor) {
            (3, 6) => blocks(152, 376, 28, 128),
            (3, 7) => blocks(176, 360, 28, 112),
            (3, 8 | 9) => blocks(176, 360, 32, 112),
            (3, 10) => blocks(176, 352, 32, 104),
            (3, 11) => Self {
                first_thread: 16,
                frame: 56,
                inner_frame: Some(8),
                previous: 48,
                code: 32,
                stack_size: 68,
                handlers: table(76, 184),
                ..v3_13
            },
            (3, 12) => Self {
                first_thread: 72,
                ident: 136,
                frame: 56,
                inner_frame: Some(0),
                handlers: table(72, 192),
                ..v3_13
            },
            (3, 13) => v3_13,
            (3, 14) => Self { locals: 80, handlers: table(72, 208), ..v3_13 },
            _ => return None,
        })
    }
}
