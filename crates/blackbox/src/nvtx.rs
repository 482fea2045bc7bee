//! Makes NVTX ranges into phases. Each library that uses NVTX has a table of its own for us to fill in.

use gpuwhy_ring::phase::MAX_PHASE_BYTES;

use crate::{loaded, nccl, phases, sys};

/// A domain is known by one of these, or by null if it is the default one.
const RECORDED: usize = 1;
const IGNORED: usize = 2;
/// Its ranges are no phases either, but they tell which of its calls a thread is inside.
const NCCL: usize = 3;
/// NVIDIA's libraries put ranges around their own steps, millions in a core dump. Those are not the job's phases.
const FILES: [&[u8]; 7] =
    [b"libcudadebugger", b"libcuda.so", b"libcublas", b"libcudnn", b"libcufile", b"libnccl", b"libnvshmem"];
/// Their domains, for when they are compiled into the job.
const LIBRARIES: [&[u8]; 3] = [b"NCCL", b"NVSHMEM", b"CCCL"];
const NOT_TRACKED: i32 = -2;

const ASCII: i32 = 1;
const WIDE: i32 = 2;
const REGISTERED: i32 = 3;

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    _version: u16,
    size: u16,
    _others: [u32; 3],
    payload_type: u32,
    _payload_count: u32,
    payload: usize,
    message_type: i32,
    message: usize,
}

/// A pointer from NVTX: null, or attributes of any version, which may be shorter than ours.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Passed(*const Attributes);

fn whole(Passed(attributes): Passed) -> Option<Attributes> {
    // SAFETY: every version begins with its size.
    unsafe {
        (!attributes.is_null() && usize::from((*attributes).size) >= size_of::<Attributes>())
            .then(|| attributes.read())
    }
}

/// # Safety
/// `message` is null or a string of that type.
unsafe fn with_text<T>(message_type: i32, message: usize, then: impl FnOnce(&[u8]) -> T) -> T {
    let mut utf8 = [0; MAX_PHASE_BYTES];
    // SAFETY: as the caller promises. A registered string is a C string of ours.
    unsafe {
        match message_type {
            ASCII | REGISTERED => then(sys::text(message).unwrap_or_default()),
            WIDE if message != 0 => {
                let wide = (0..MAX_PHASE_BYTES)
                    .map(|index| *(message as *const u32).add(index))
                    .take_while(|unit| *unit != 0);
                then(sys::utf8(wide, &mut utf8))
            }
            _ => then(&[]),
        }
    }
}

/// # Safety
/// The message is null or a string of the type that is given with it.
unsafe fn with_message<T>(attributes: Passed, then: impl FnOnce(&[u8]) -> T) -> T {
    let (message_type, message) =
        whole(attributes).map_or((0, 0), |attributes| (attributes.message_type, attributes.message));
    // SAFETY: the job has said what the message is.
    unsafe { with_text(message_type, message, then) }
}

/// From 2.26, the payload of a collective begins with its communicator's id. A peer or a root is after two words.
///
/// # Safety
/// NCCL has passed these attributes.
unsafe fn enter_nccl(attributes: Passed) -> i32 {
    const EXTENDED: u32 = 0xdfbd_0009;
    let Some(range) = whole(attributes).filter(|range| range.message_type == REGISTERED) else {
        return NOT_TRACKED;
    };
    // SAFETY: an extended payload is a schema's id, a size, and a pointer to that many bytes.
    unsafe {
        let data = (range.payload_type == EXTENDED && range.payload != 0)
            .then(|| sys::load::<[usize; 3]>(range.payload));
        let [_, size, bytes] = data.unwrap_or_default();
        let communicator = if size >= 8 { sys::load(bytes) } else { 0 };
        nccl::enter(range.message, communicator, if size >= 20 { sys::load(bytes + 16) } else { 0 });
    }
    NOT_TRACKED
}

macro_rules! handlers {
    ($($name:ident $(<$kind:ident>)? ($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name $(<const $kind: i32>)? ($($argument: $type),*) -> $result {
            // SAFETY: NVTX passes on the job's arguments, which are what it documents.
            unsafe { $body }
        }
    )*};
}

handlers! {
    push<KIND>(text: usize) -> i32 = with_text(KIND, text, phases::push);
    start<KIND>(text: usize) -> u64 = with_text(KIND, text, phases::start);
    push_ex(attributes: Passed) -> i32 = with_message(attributes, phases::push);
    start_ex(attributes: Passed) -> u64 = with_message(attributes, phases::start);
    pop() -> i32 = phases::pop();
    end(id: u64) -> () = phases::end(id);
    domain_push(domain: usize, attributes: Passed) -> i32 = match domain { NCCL => enter_nccl(attributes), IGNORED => NOT_TRACKED, _ => push_ex(attributes) };
    domain_start(domain: usize, attributes: Passed) -> u64 = if domain >= IGNORED { 0 } else { start_ex(attributes) };
    domain_pop(domain: usize) -> i32 = if domain >= IGNORED { pop_payload(domain) } else { phases::pop() };
    pop_payload(domain: usize) -> i32 = { (domain == NCCL).then(nccl::leave); NOT_TRACKED };
    domain_end(_domain: usize, id: u64) -> () = phases::end(id);
    create_domain<KIND>(name: usize) -> usize = with_text(KIND, name, domain_named);
    register<KIND>(domain: usize, text: usize) -> usize = match domain { NCCL => with_text(KIND, text, nccl::call_named), IGNORED => 0, _ => with_text(KIND, text, keep) };
}

fn domain_named(name: &[u8]) -> usize {
    match name {
        // XLA takes a handle to mean that a profiler listens, and then describes every operation.
        b"TSL" => 0,
        b"NCCL" => NCCL,
        _ if LIBRARIES.iter().any(|library| name.starts_with(library)) => IGNORED,
        _ => RECORDED,
    }
}

/// NVTX has no way to release a registered string.
fn keep(text: &[u8]) -> usize {
    // SAFETY: it reads no more than the slice.
    unsafe { libc::strndup(text.as_ptr().cast(), text.len().min(MAX_PHASE_BYTES)) as usize }
}

type GetTable = unsafe extern "C" fn(module: u32, table: &mut *const *mut *const (), last: &mut u32) -> i32;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    _size: usize,
    get_table: GetTable,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: extern "C" fn(u32) -> Option<&'static Callbacks>,
) -> i32 {
    const CALLBACKS: u32 = 1;
    const CORE: u32 = 1;
    const DOMAINS: u32 = 5;
    let handlers: [(u32, u32, *const ()); 16] = [
        (CORE, 4, start_ex as _),
        (CORE, 5, start::<ASCII> as _),
        (CORE, 6, start::<WIDE> as _),
        (CORE, 7, end as _),
        (CORE, 8, push_ex as _),
        (CORE, 9, push::<ASCII> as _),
        (CORE, 10, push::<WIDE> as _),
        (CORE, 11, pop as _),
        (DOMAINS, 2, domain_start as _),
        (DOMAINS, 3, domain_end as _),
        (DOMAINS, 4, domain_push as _),
        (DOMAINS, 5, domain_pop as _),
        (DOMAINS, 10, register::<ASCII> as _),
        (DOMAINS, 11, register::<WIDE> as _),
        (DOMAINS, 12, create_domain::<ASCII> as _),
        (DOMAINS, 13, create_domain::<WIDE> as _),
    ];
    // SAFETY: NVTX's code lies in the library that is calling, so that stays loaded.
    let caller = unsafe { loaded::file_at(export_table as usize) };
    if FILES.iter().any(|file| caller.starts_with(file)) && !caller.starts_with(b"libnccl.so") {
        return 0;
    }
    let Some(callbacks) = export_table(CALLBACKS) else { return 0 };
    for (module, id, handler) in handlers {
        let (mut table, mut last) = (core::ptr::null(), 0);
        // SAFETY: NVTX gives an array of places for function pointers, and the last id in it.
        unsafe {
            if (callbacks.get_table)(module, &mut table, &mut last) != 0 && !table.is_null() && id <= last {
                (*table.add(id as usize)).as_mut().into_iter().for_each(|place| *place = handler);
            }
        }
    }
    1
}

/// `nvtxExtModuleInfo_t`, and `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Extension {
    _version_and_size: [u16; 2],
    module: u16,
    _compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    _id: usize,
    slot_count: usize,
    slots: *mut *const (),
}

/// From 2.26, NCCL ends the ranges of creating and destroying through the payload extension.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> i32 {
    const PAYLOADS: u16 = 2;
    const RANGE_POP_PAYLOAD: usize = 4;
    // SAFETY: NVTX gives that many segments, each with that many places for function pointers.
    unsafe {
        if extension.module != PAYLOADS
            || extension.segment_count == 0
            || (*extension.segments).slot_count <= RANGE_POP_PAYLOAD
        {
            return 0;
        }
        *(*extension.segments).slots.add(RANGE_POP_PAYLOAD) = pop_payload as _;
    }
    1
}
