//! CUPTI's PC sampling, for one context at a time.

use std::ffi::{CStr, c_char};
use std::ptr;

use gpuwhy_ring::trace::Tier;

use super::guard::{Cupti, Error, Guard, Thread, check};
use super::raw::{Parameters, SamplingFunctions};
use crate::sys;

/// CUPTI's default is 512 MiB. This holds seconds of a full chip.
const HARDWARE_BUFFER_BYTES: usize = 64 << 20;
/// How long CUPTI's two workers sleep, in milliseconds. A sample passes through both.
const WORKER_SLEEP_MS: usize = 50;
/// What is not drained by the time of a context's end must fit into the configured buffer.
const CONFIGURED_PCS: usize = 8192;
const DRAINED_PCS: usize = 2048;
/// Releases from 12.0 on have `hardwareBufferFull` and the workers' sleep; from 12.4 on, `correlationId`.
const FIRST_WITH_CORRELATION: u32 = 22;

/// `CUpti_PCSamplingData`.
#[repr(C)]
pub struct Data {
    pub size: usize,
    pub capacity: usize,
    pub total_samples: u64,
    pub dropped_samples: u64,
    pub pcs: usize,
    pub remaining_pcs: usize,
    pub range: u64,
    pub records: *mut u64,
    pub non_user_samples: u64,
    pub hardware_buffer_full: u8,
}

/// `CUpti_PCSamplingPCData`, without the `correlationId` that later releases put behind it.
#[repr(C)]
pub struct PcData {
    pub size: usize,
    pub cubin: u64,
    pub offset: u64,
    pub function_index: u32,
    pub function_name: *const c_char,
    pub stall_count: usize,
    pub stalls: *mut [u32; 2],
}

/// `CUpti_PCSamplingConfigurationInfo`.
#[repr(C)]
pub struct Attribute {
    pub kind: u32,
    pub status: u32,
    pub value: [usize; 3],
}

/// One instruction's samples.
pub struct Pc<'a> {
    pub cubin: u64,
    pub function_index: u32,
    pub function: &'a CStr,
    pub offset: u64,
    /// `None` in the continuous tier, and before CUPTI 12.4.
    pub correlation: Option<u32>,
    /// The index of a stall reason, and its samples.
    pub stalls: &'a [[u32; 2]],
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub all: u64,
    pub dropped: u64,
    /// In kernels for which CUPTI gives no PCs, such as NCCL's.
    pub unattributed: u64,
}

/// Memory that CUPTI writes. It stays where it is until this is dropped.
struct Buffer {
    data: *mut Data,
    stride: usize,
    _records: Vec<u64>,
    _stalls: Vec<[u32; 2]>,
}

// SAFETY: the pointers lead to memory that the buffer owns.
unsafe impl Send for Buffer {}

impl Buffer {
    fn new(capacity: usize, reasons: usize, version: u32) -> Self {
        let stride = size_of::<PcData>() + if version >= FIRST_WITH_CORRELATION { 8 } else { 0 };
        let (mut records, mut stalls) = (vec![0u64; capacity * stride / 8], vec![[0; 2]; capacity * reasons]);
        for at in 0..capacity {
            // SAFETY: both vectors have room for this many, and zeros are a `PcData`.
            unsafe {
                let record = records.as_mut_ptr().byte_add(at * stride).cast::<PcData>();
                ((*record).size, (*record).stalls) = (stride, stalls.as_mut_ptr().add(at * reasons));
            }
        }
        // SAFETY: it holds only numbers and a pointer.
        let empty: Data = unsafe { std::mem::zeroed() };
        let data = Data { size: size_of::<Data>(), capacity, records: records.as_mut_ptr(), ..empty };
        Self { data: Box::into_raw(Box::new(data)), stride, _records: records, _stalls: stalls }
    }

    /// Passes on what CUPTI has just put here, and gives whether there was anything.
    fn read(&mut self, counts: &mut Counts, each: &mut impl FnMut(Pc<'_>)) -> bool {
        // SAFETY: CUPTI has filled in `pcs` records, each with that many stalls and a name that it keeps.
        unsafe {
            let data = &*self.data;
            for at in 0..data.pcs.min(data.capacity) {
                let record = data.records.byte_add(at * self.stride).cast::<PcData>();
                let correlation = (self.stride > size_of::<PcData>()).then(|| *record.add(1).cast::<u32>());
                let record = &*record;
                each(Pc {
                    cubin: record.cubin,
                    function_index: record.function_index,
                    function: sys::text(record.function_name).unwrap_or_default(),
                    offset: record.offset,
                    correlation: correlation.filter(|id| *id != 0),
                    stalls: std::slice::from_raw_parts(record.stalls, record.stall_count),
                });
            }
            counts.all += data.total_samples;
            counts.dropped += data.dropped_samples;
            counts.unattributed += data.non_user_samples;
            data.pcs + data.remaining_pcs > 0
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it was a box.
        drop(unsafe { Box::from_raw(self.data) });
    }
}

/// A context in which sampling is enabled. Only [`Cupti::disable_sampling`] frees the buffer that CUPTI holds.
pub struct Session {
    pub context: usize,
    functions: &'static SamplingFunctions,
    /// The configured one, and the one that is drained into.
    buffers: std::mem::ManuallyDrop<Option<[Buffer; 2]>>,
}

impl Session {
    fn call<const N: usize>(
        &self,
        function: extern "C" fn(&mut Parameters) -> u32,
        more: [usize; N],
    ) -> Result<(), Error> {
        let rest = std::array::from_fn(|at| more.get(at).copied().unwrap_or(0));
        check(function(&mut Parameters { size: 8 * (3 + N), private: 0, context: self.context, rest }))
    }

    fn set(&self, attributes: &[(u32, [usize; 2])]) -> Result<(), Error> {
        let attribute = |&(kind, [a, b]): &(u32, [usize; 2])| Attribute { kind, status: 0, value: [a, b, 0] };
        let mut attributes: Vec<_> = attributes.iter().map(attribute).collect();
        self.call(self.functions.configure, [attributes.len(), attributes.as_mut_ptr() as usize])?;
        attributes.iter().try_for_each(|attribute| check(attribute.status))
    }

    fn stall_reasons(&self) -> Result<Vec<(u32, String)>, Error> {
        let mut count = 0usize;
        self.call(self.functions.count_reasons, [ptr::from_mut(&mut count) as usize])?;
        let (mut indices, mut names) = (vec![0u32; count], vec![[0u8; 128]; count]);
        let mut pointers: Vec<_> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
        self.call(
            self.functions.reasons,
            [count, indices.as_mut_ptr() as usize, pointers.as_mut_ptr() as usize],
        )?;
        let text =
            |name: &[u8; 128]| CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().into();
        Ok(indices.into_iter().zip(names.iter().map(text)).collect())
    }
}

impl Guard<'_> {
    pub fn device_of(&self, functions: &SamplingFunctions, context: usize) -> Option<i32> {
        let mut device = 0;
        check((functions.device_of)(context, &mut device)).ok().map(|()| device)
    }

    pub fn enable_sampling(
        &self,
        functions: &'static SamplingFunctions,
        context: usize,
    ) -> Result<Session, Error> {
        let session = Session { context, functions, buffers: Default::default() };
        session.call(functions.enable, []).map(|()| session)
    }

    /// Gives the stall reasons that will be sampled: their indices, and names such as "long_scoreboard".
    pub fn configure(&self, session: &mut Session, tier: Tier) -> Result<Vec<(u32, String)>, Error> {
        let all = session.stall_reasons()?;
        // Each reason comes again as `_not_issued`, for a part of the same samples.
        let reasons: Vec<(u32, String)> = all
            .iter()
            .filter(|(_, name)| !name.ends_with("_not_issued"))
            .filter_map(|(index, name)| Some((*index, name.split_once("_issue_stalled_")?.1.to_owned())))
            .collect();
        let mut indices: Vec<u32> = reasons.iter().map(|(index, _)| *index).collect();
        let buffers = [CONFIGURED_PCS, DRAINED_PCS].map(|pcs| Buffer::new(pcs, all.len(), self.version()));
        let configured = session.buffers.insert(buffers)[0].data as usize;
        session.set(&[
            (attribute::SAMPLING_PERIOD, [tier.period() as usize, 0]),
            (attribute::STALL_REASON, [indices.len(), indices.as_mut_ptr() as usize]),
            (attribute::HARDWARE_BUFFER_SIZE, [HARDWARE_BUFFER_BYTES, 0]),
            (attribute::COLLECTION_MODE, [tier as usize, 0]),
            (attribute::ENABLE_START_STOP_CONTROL, [(tier == Tier::Serialized).into(), 0]),
            (attribute::SAMPLING_DATA_BUFFER, [configured, 0]),
        ])?;
        // CUPTI 11.8 does not know it, and its samples then take twice as long to arrive.
        session.set(&[(attribute::WORKER_THREAD_PERIODIC_SLEEP_SPAN, [WORKER_SLEEP_MS, 0])]).ok();
        Ok(reasons)
    }

    /// From here until [`Self::stop`], each launch in the context waits for the GPU to be idle, and for its kernel.
    pub fn start(&self, session: &Session) -> Result<(), Error> {
        session.call(session.functions.start, [])
    }

    pub fn stop(&self, session: &Session) -> Result<(), Error> {
        session.call(session.functions.stop, [])
    }

    /// Takes what CUPTI's workers have decoded so far. It waits neither for them nor for the device.
    pub fn drain(
        &self,
        session: &mut Session,
        counts: &mut Counts,
        mut each: impl FnMut(Pc<'_>),
    ) -> Result<(), Error> {
        const MOST_BUFFERS: usize = 1024;
        for _ in 0..MOST_BUFFERS {
            let Some([_, drained]) = &*session.buffers else { break };
            session.call(session.functions.get_data, [drained.data as usize])?;
            if !session.buffers.as_mut().is_some_and(|[_, drained]| drained.read(counts, &mut each)) {
                break;
            }
        }
        Ok(())
    }
}

impl Cupti {
    /// Passes on the last samples. It waits for the device and for CUPTI's workers, so like a flush it needs the
    /// thread alone.
    pub fn disable_sampling(
        &self,
        _: &mut Thread,
        mut session: Session,
        counts: &mut Counts,
        mut each: impl FnMut(Pc<'_>),
    ) -> Result<(), Error> {
        session.call(session.functions.disable, [])?;
        if let Some([mut configured, _drained]) = session.buffers.take() {
            configured.read(counts, &mut each);
        }
        Ok(())
    }
}

/// `CUpti_PCSamplingConfigurationAttributeType`.
pub mod attribute {
    pub const SAMPLING_PERIOD: u32 = 1;
    pub const STALL_REASON: u32 = 2;
    pub const HARDWARE_BUFFER_SIZE: u32 = 4;
    pub const COLLECTION_MODE: u32 = 5;
    pub const ENABLE_START_STOP_CONTROL: u32 = 6;
    pub const SAMPLING_DATA_BUFFER: u32 = 8;
    pub const WORKER_THREAD_PERIODIC_SLEEP_SPAN: u32 = 9;
}
