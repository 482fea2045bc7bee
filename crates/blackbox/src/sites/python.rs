//! Reads the calling thread's Python stack, without the GIL.
//!
//! That is safe for the thread's own frames: only it links and unlinks them, and it is here. Each frame keeps its
//! code object alive, and that its names and line table, which never change. The one thing that another thread
//! can take away is the thread's state, as the interpreter shuts down; even then its frames are leaked.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize, fence};

use gpuwhy_ring::flag;
use gpuwhy_ring::site::{MAX_PYTHON_FRAMES, Place};

use super::UNLOADS;
use super::lines::{self, Format};
use super::memo::{self, PYTHON_STACK, mix};
use crate::process::{self, Region};
use crate::sys::load;
use crate::{loaded, sys};

/// Offsets in one version's structures, from `offsetof` on its own headers.
struct Layout {
    /// In a thread's state. In 3.11 and 3.12, `top` leads to a `_PyCFrame`, which has the frame at `inner`.
    thread_id: u8,
    top: u8,
    inner: Option<u8>,
    /// In a frame. The instruction is an index before 3.11, and then a pointer.
    previous: u8,
    code: u8,
    instruction: u8,
    /// In a code object. Its address is reused once it is freed, so `serial` is hashed too: from 3.12 its version,
    /// and before that its first line, together with its file's name.
    serial: u8,
    first_line: u8,
    file: u8,
    table: u8,
    /// The size of the object, which from 3.11 is where its instructions begin.
    size: u8,
    /// Where the characters begin in an ASCII string, and in any other.
    text: [u8; 2],
    format: Format,
}

impl Layout {
    #[inline(always)]
    fn has_versions(&self) -> bool {
        self.serial != self.first_line
    }
}

#[rustfmt::skip]
const LAYOUTS: [Layout; 6] = {
    const V3_9: Layout = Layout {
        thread_id: 176, top: 24, inner: None, previous: 24, code: 32, instruction: 104,
        serial: 40, first_line: 40, file: 104, table: 120, size: 176, text: [48, 72], format: Format::Steps,
    };
    const V3_13: Layout = Layout {
        thread_id: 152, top: 72, inner: None, previous: 8, code: 0, instruction: 56,
        serial: 92, first_line: 68, file: 112, table: 136, size: 200, text: [40, 56], format: Format::Locations,
    };
    [
        V3_9,
        Layout { instruction: 96, format: Format::Ranges, ..V3_9 },
        Layout {
            top: 56, inner: Some(8), previous: 48, code: 32, serial: 72, first_line: 72, size: 184, text: [48, 72],
            ..V3_13
        },
        Layout { thread_id: 136, top: 56, inner: Some(0), size: 192, ..V3_13 },
        V3_13,
        Layout { size: 208, ..V3_13 },
    ]
};

const TYPE: usize = 8;
const LENGTH: usize = 16;
const BASIC_SIZE: usize = 32;
const BYTES_DATA: usize = 32;
const STRING_STATE: usize = 32;

/// One more than [`UNLOADS`] was when Python was last looked for.
static SOUGHT: AtomicU32 = AtomicU32::new(0);
/// One more than the index of its layout, or 0.
static VERSION: AtomicUsize = AtomicUsize::new(0);
static THREAD_STATE: AtomicUsize = AtomicUsize::new(0);
static IS_FINALIZING: AtomicUsize = AtomicUsize::new(0);
static CODE_TYPE: AtomicUsize = AtomicUsize::new(0);

/// Looks for CPython among the loaded objects. Threads that race find the same.
#[cold]
pub fn seek() {
    let unloads = UNLOADS.load(Relaxed);
    let symbol = |name: &[u8]| Some(loaded::symbol(name)).filter(|address| *address != 0);
    let find = || {
        let code_type = symbol(b"PyCode_Type")?;
        // SAFETY: these are a number and a type object. In a free-threaded or tracing build, the header of an object
        // is longer, so that another field is read, and refused.
        let (index, size) = unsafe {
            let index = match symbol(b"Py_Version") {
                Some(version) => {
                    let [level, _, minor, major] = load::<[u8; 4]>(version);
                    (major == 3 && level >= 0xf0 && minor >= 11).then(|| usize::from(minor) - 9)?
                }
                None => {
                    symbol(b"PyFrame_GetCode")?;
                    let size = load::<usize>(symbol(b"PyFrame_Type")? + BASIC_SIZE);
                    [368, 360].iter().position(|known| *known == size)?
                }
            };
            (index, load::<usize>(code_type + BASIC_SIZE))
        };
        symbol(b"_PyRuntime")
            .filter(|_| LAYOUTS.get(index).is_some_and(|layout| size == layout.size.into()))?;
        THREAD_STATE.store(symbol(b"PyGILState_GetThisThreadState")?, Relaxed);
        IS_FINALIZING.store(symbol(b"Py_IsFinalizing").or_else(|| symbol(b"_Py_IsFinalizing"))?, Relaxed);
        CODE_TYPE.store(code_type, Relaxed);
        Some(index + 1)
    };
    let found = find();
    if found.is_none() && symbol(b"Py_IsInitialized").or_else(|| symbol(b"PyPy_IsInitialized")).is_some() {
        // Its native frames would only show the interpreter.
        super::OFF.store(true, Relaxed);
        process::raise(flag::UNKNOWN_PYTHON);
    }
    VERSION.store(found.unwrap_or(0), Release);
    SOUGHT.store(unloads.wrapping_add(1), Release);
}

pub fn is_found() -> bool {
    VERSION.load(Relaxed) != 0
}

pub struct Stack {
    layout: &'static Layout,
    top: usize,
}

/// `None` in a thread that runs no Python.
#[inline(always)]
pub fn stack() -> Option<Stack> {
    if SOUGHT.load(Acquire) != UNLOADS.load(Relaxed).wrapping_add(1) {
        seek();
    }
    let layout = LAYOUTS.get(VERSION.load(Acquire).wrapping_sub(1))?;
    // SAFETY: neither function needs the GIL. The state is freed only once the interpreter is finalizing, so a
    // pointer that was read from it before then is good.
    unsafe {
        let call = |function: &AtomicUsize| {
            core::mem::transmute::<usize, extern "C" fn() -> usize>(function.load(Relaxed))()
        };
        let read = |address: usize| {
            let pointer = (address as *const usize).read_volatile();
            fence(Acquire);
            (pointer != 0 && call(&IS_FINALIZING) as i32 == 0).then_some(pointer)
        };
        let state = call(&THREAD_STATE);
        if state == 0 || call(&IS_FINALIZING) as i32 != 0 {
            return None;
        }
        if load::<usize>(state + usize::from(layout.thread_id)) != sys::pthread_self() {
            return None;
        }
        let top = read(state + usize::from(layout.top))?;
        Some(Stack { layout, top: layout.inner.map_or(Some(top), |inner| read(top + usize::from(inner)))? })
    }
}

#[derive(Clone, Copy, Default)]
struct Frame {
    code: usize,
    instruction: usize,
}

impl Stack {
    /// The innermost first. Those that stand for a call from C have no code object, and are left out.
    #[inline(always)]
    fn walk(&self, mut each: impl FnMut(Frame) -> bool) {
        let (layout, code_type) = (self.layout, CODE_TYPE.load(Relaxed));
        let mask = if layout.format == Format::Locations { usize::MAX } else { u32::MAX as usize };
        let mut frame = self.top;
        for _ in 0..MAX_PYTHON_FRAMES {
            // SAFETY: the frame is this thread's own. From 3.14, a reference has flags in its low bits.
            unsafe {
                let code = load::<usize>(frame + usize::from(layout.code)) & !3;
                let instruction = load::<usize>(frame + usize::from(layout.instruction)) & mask;
                if code != 0 && load::<usize>(code + TYPE) == code_type && !each(Frame { code, instruction })
                {
                    return;
                }
                frame = load(frame + usize::from(layout.previous));
            }
            if frame == 0 {
                return;
            }
        }
    }

    #[inline(always)]
    fn field<T>(&self, frame: Frame, offset: u8) -> T {
        // SAFETY: `walk` has checked that it is a code object.
        unsafe { load(frame.code + usize::from(offset)) }
    }

    #[inline(always)]
    fn key(&self, frame: Frame) -> u64 {
        let serial = u64::from(self.field::<u32>(frame, self.layout.serial));
        if self.layout.has_versions() {
            return frame.instruction as u64 ^ serial.rotate_left(44);
        }
        let file: u64 = self.field(frame, self.layout.file);
        (frame.code as u64 ^ serial << 40).wrapping_add(file.rotate_left(29)) ^ (frame.instruction as u64).rotate_left(47)
    }

    #[inline(always)]
    fn hash(&self, mut hash: u64) -> u64 {
        self.walk(|frame| {
            hash = memo::step(hash, self.key(frame));
            true
        });
        hash
    }

    pub fn site(&self, region: Region, outer: u32) -> u32 {
        // The versions from 3.12 agree in all that is hashed, and constant offsets make a shorter loop.
        const NEWEST: &Layout = &LAYOUTS[LAYOUTS.len() - 1];
        let hash = match self.layout.has_versions() {
            true => Self { layout: NEWEST, top: self.top }.hash(PYTHON_STACK),
            false => self.hash(PYTHON_STACK),
        };
        super::remembered(mix(mix(hash, 0), outer.into()), || self.describe(region, outer))
    }

    #[cold]
    #[inline(never)]
    fn describe(&self, region: Region, outer: u32) -> Option<u32> {
        let (mut frames, mut count) = ([Frame::default(); MAX_PYTHON_FRAMES], 0);
        self.walk(|frame| frames.get_mut(count).map(|place| (*place, count) = (frame, count + 1)).is_some());
        let add = |outer, frame: &Frame| {
            super::frame(region, outer, self.key(*frame), || self.place(region, *frame))
        };
        frames.iter().take(count).rev().try_fold(outer, add)
    }

    fn place(&self, region: Region, frame: Frame) -> Place {
        let layout = self.layout;
        let [file, function] = [layout.file, layout.file + 8].map(|offset| {
            let mut buffer = [0; 512];
            super::name(region, self.text(self.field(frame, offset), &mut buffer))
        });
        let offset = match layout.format {
            Format::Locations => frame.instruction.wrapping_sub(frame.code + usize::from(layout.size)) as i32,
            Format::Ranges => (frame.instruction as i32).wrapping_mul(2),
            Format::Steps => frame.instruction as i32,
        };
        let table: usize = self.field(frame, layout.table);
        // SAFETY: a code object's table is a `bytes`.
        let table =
            unsafe { core::slice::from_raw_parts((table + BYTES_DATA) as *const u8, load(table + LENGTH)) };
        let line = lines::line(layout.format, table, self.field(frame, layout.first_line), offset);
        Place::Python { file, function, line }
    }

    /// A `str` as UTF-8: its end, if it is long.
    fn text<'a>(&self, string: usize, buffer: &'a mut [u8; 512]) -> &'a [u8] {
        // SAFETY: a code object's names are strings. A compact one has its characters after its header.
        unsafe {
            let (length, state) = (load::<usize>(string + LENGTH), load::<u8>(string + STRING_STATE));
            let (width, is_compact, is_ascii) =
                (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
            let start = string + usize::from(self.layout.text[usize::from(!is_ascii)]);
            if !is_compact {
                return b"?";
            } else if is_ascii {
                let kept = length.min(buffer.len());
                return core::slice::from_raw_parts((start + length - kept) as *const u8, kept);
            }
            let unit = |index: usize| match width {
                1 => load::<u8>(start + index).into(),
                2 => load::<u16>(start + 2 * index).into(),
                _ => load::<u32>(start + 4 * index),
            };
            sys::utf8((length.saturating_sub(buffer.len() / 4)..length).map(unit), buffer)
        }
    }

    /// Whether the innermost frame is in one of the files from which PyTorch starts its autograd engine.
    pub fn is_in_autograd(&self) -> bool {
        let mut is_in = false;
        self.walk(|frame| {
            let mut buffer = [0; 512];
            let file = self.text(self.field(frame, self.layout.file), &mut buffer);
            is_in =
                file.ends_with(b"torch/autograd/graph.py") || file.ends_with(b"torch/autograd/__init__.py");
            false
        });
        is_in
    }
}
