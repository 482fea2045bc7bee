//! The one table of wrapped driver functions. A test holds it against NVIDIA's headers.

use crate::Op;

/// One version of one driver function.
#[derive(Debug)]
pub struct Function {
    /// The name that `cuGetProcAddress` takes.
    pub name: &'static str,
    /// The name that the linker and `dlsym` take.
    pub symbol: &'static str,
    /// The CUDA version from which `cuGetProcAddress` returns this row.
    pub since: u32,
    /// What the symbol of its per-thread-stream form adds, or "" if there is none.
    pub per_thread: &'static str,
    /// How many it takes, or 6 if fewer: that many are in registers. Past the last, a stack may end.
    pub arguments: u8,
    pub op: Op,
    pub stream: Arg,
    pub a: Arg,
    pub b: Arg,
}

const fn arguments(symbol: &str) -> u8 {
    match symbol.as_bytes() {
        b"cuLaunchKernel" => 11,
        b"cuLaunchCooperativeKernel" => 10,
        b"cuMemcpyBatchAsync" => 9,
        b"cuMemcpyBatchAsync_v2" | b"cuLibraryLoadData" | b"cuLibraryLoadFromFile" => 8,
        b"cuMulticastBindMem_v2" => 7,
        _ => 6,
    }
}

/// Where a value is among a call's arguments, which count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    No,
    At(u8),
    /// An argument of 32 bits, whose register may hold anything above them.
    Int(u8),
    /// What the call stored through this argument.
    Out(u8),
    /// This argument times an element's size.
    Scaled(u8, u8),
    /// This argument times the next one times an element's size.
    Area(u8, u8),
    /// The product of some 8-byte fields of the struct behind argument 0: the first one's index, and how many.
    Fields(u8, u8),
    /// Three 32-bit arguments from this one on.
    Dimensions(u8),
    /// Three 32-bit fields at this offset in the struct behind argument 0.
    ConfigDimensions(u8),
    /// The stream in the `CUlaunchConfig` behind argument 0. The kernel is then argument 1.
    ConfigStream,
    /// The stream in the first `CUDA_LAUNCH_PARAMS` behind argument 0, which begins with the kernel.
    ListStream,
    /// The first address that is waited for in a batch: argument 2 has as many operations as argument 1 says.
    BatchWait,
    /// A callback's tag. The driver gives the callback this argument as its first.
    Tag(u8),
    /// The default stream, which the function takes no argument for.
    Default,
}

/// Calls `$then!` with every row: name, version suffix, since, per-thread suffix, op, stream, a, b.
///
/// The rows after the semicolon are not exported. Programs probe for those names with weak references to learn
/// whether there is a driver, so they are wrapped only when found by `dlsym` or `cuGetProcAddress`.
#[macro_export]
#[rustfmt::skip]
macro_rules! driver_functions {
    ($then:ident) => { $then! {
        ("cuGetProcAddress", "", 11030, "", ProcAddress, No, No, No)
        ("cuGetProcAddress", "_v2", 12000, "", ProcAddress, No, No, No)

        ("cuLaunchKernel", "", 4000, "_ptsz", Launch, At(8), Dimensions(1), Dimensions(4))
        ("cuLaunchKernelEx", "", 11060, "_ptsz", Launch, ConfigStream, ConfigDimensions(0), ConfigDimensions(12))
        ("cuLaunchCooperativeKernel", "", 9000, "_ptsz", CooperativeLaunch, At(8), Dimensions(1), Dimensions(4))
        ("cuLaunchCooperativeKernelMultiDevice", "", 9000, "", CooperativeLaunch, ListStream, ConfigDimensions(8), ConfigDimensions(20))
        ("cuLaunch", "", 2000, "", Launch, Default, No, No)
        ("cuLaunchGrid", "", 2000, "", Launch, Default, No, No)
        ("cuLaunchGridAsync", "", 2000, "", Launch, At(3), No, No)
        ("cuGraphLaunch", "", 10000, "_ptsz", GraphLaunch, At(1), At(0), No)
        ("cuLaunchHostFunc", "", 10000, "_ptsz", EnqueueCallback, At(0), Tag(2), No)
        ("cuLaunchHostFunc", "_v2", 13010, "_ptsz", EnqueueCallback, At(0), Tag(2), No)
        ("cuStreamAddCallback", "", 5000, "_ptsz", EnqueueCallback, At(0), Tag(0), No)

        ("cuMemcpy", "", 4000, "_ptds", Copy, Default, At(2), No)
        ("cuMemcpyPeer", "", 4000, "_ptds", Copy, Default, At(4), No)
        ("cuMemcpyHtoD", "_v2", 3020, "_ptds", Copy, Default, At(2), No)
        ("cuMemcpyDtoH", "_v2", 3020, "_ptds", CopyToHost, Default, At(2), No)
        ("cuMemcpyDtoD", "_v2", 3020, "_ptds", Copy, Default, At(2), No)
        ("cuMemcpyDtoA", "_v2", 3020, "_ptds", Copy, Default, At(3), No)
        ("cuMemcpyAtoD", "_v2", 3020, "_ptds", Copy, Default, At(3), No)
        ("cuMemcpyHtoA", "_v2", 3020, "_ptds", Copy, Default, At(3), No)
        ("cuMemcpyAtoH", "_v2", 3020, "_ptds", CopyToHost, Default, At(3), No)
        ("cuMemcpyAtoA", "_v2", 3020, "_ptds", Copy, Default, At(4), No)
        ("cuMemcpy2D", "_v2", 3020, "_ptds", Copy, Default, Fields(14, 2), No)
        ("cuMemcpy2DUnaligned", "_v2", 3020, "_ptds", Copy, Default, Fields(14, 2), No)
        ("cuMemcpy3D", "_v2", 3020, "_ptds", Copy, Default, Fields(22, 3), No)
        ("cuMemcpy3DPeer", "", 4000, "_ptds", Copy, Default, Fields(22, 3), No)
        ("cuMemcpyAsync", "", 4000, "_ptsz", Copy, At(3), At(2), No)
        ("cuMemcpyPeerAsync", "", 4000, "_ptsz", Copy, At(5), At(4), No)
        ("cuMemcpyHtoDAsync", "_v2", 3020, "_ptsz", Copy, At(3), At(2), No)
        ("cuMemcpyDtoHAsync", "_v2", 3020, "_ptsz", Copy, At(3), At(2), No)
        ("cuMemcpyDtoDAsync", "_v2", 3020, "_ptsz", Copy, At(3), At(2), No)
        ("cuMemcpyHtoAAsync", "_v2", 3020, "_ptsz", Copy, At(4), At(3), No)
        ("cuMemcpyAtoHAsync", "_v2", 3020, "_ptsz", Copy, At(4), At(3), No)
        ("cuMemcpy2DAsync", "_v2", 3020, "_ptsz", Copy, At(1), Fields(14, 2), No)
        ("cuMemcpy3DAsync", "_v2", 3020, "_ptsz", Copy, At(1), Fields(22, 3), No)
        ("cuMemcpy3DPeerAsync", "", 4000, "_ptsz", Copy, At(1), Fields(22, 3), No)
        ("cuMemcpyBatchAsync", "", 12080, "_ptsz", Copy, At(8), No, No)
        ("cuMemcpyBatchAsync", "_v2", 13000, "_ptsz", Copy, At(7), No, No)
        ("cuMemcpy3DBatchAsync", "", 12080, "_ptsz", Copy, At(4), No, No)
        ("cuMemcpy3DBatchAsync", "_v2", 13000, "_ptsz", Copy, At(3), No, No)
        ("cuMemcpyWithAttributesAsync", "", 13020, "_ptsz", Copy, At(4), At(2), No)
        ("cuMemcpy3DWithAttributesAsync", "", 13020, "_ptsz", Copy, At(2), No, No)
        ("cuMemPrefetchAsync", "", 8000, "_ptsz", Copy, At(3), At(1), No)
        ("cuMemPrefetchAsync", "_v2", 12020, "_ptsz", Copy, At(4), At(1), No)

        ("cuMemsetD8", "_v2", 3020, "_ptds", Set, Default, At(2), No)
        ("cuMemsetD16", "_v2", 3020, "_ptds", Set, Default, Scaled(2, 2), No)
        ("cuMemsetD32", "_v2", 3020, "_ptds", Set, Default, Scaled(2, 4), No)
        ("cuMemsetD2D8", "_v2", 3020, "_ptds", Set, Default, Area(3, 1), No)
        ("cuMemsetD2D16", "_v2", 3020, "_ptds", Set, Default, Area(3, 2), No)
        ("cuMemsetD2D32", "_v2", 3020, "_ptds", Set, Default, Area(3, 4), No)
        ("cuMemsetD8Async", "", 3020, "_ptsz", Set, At(3), At(2), No)
        ("cuMemsetD16Async", "", 3020, "_ptsz", Set, At(3), Scaled(2, 2), No)
        ("cuMemsetD32Async", "", 3020, "_ptsz", Set, At(3), Scaled(2, 4), No)
        ("cuMemsetD2D8Async", "", 3020, "_ptsz", Set, At(5), Area(3, 1), No)
        ("cuMemsetD2D16Async", "", 3020, "_ptsz", Set, At(5), Area(3, 2), No)
        ("cuMemsetD2D32Async", "", 3020, "_ptsz", Set, At(5), Area(3, 4), No)

        ("cuMemAlloc", "_v2", 3020, "", Alloc, No, At(1), Out(0))
        ("cuMemAllocPitch", "_v2", 3020, "", Alloc, No, Area(2, 1), Out(0))
        ("cuMemAllocManaged", "", 6000, "", Alloc, No, At(1), Out(0))
        ("cuMemAllocHost", "_v2", 3020, "", Alloc, No, At(1), Out(0))
        ("cuMemHostAlloc", "", 2020, "", Alloc, No, At(1), Out(0))
        ("cuMemHostRegister", "_v2", 6050, "", Alloc, No, At(1), At(0))
        ("cuMemAllocAsync", "", 11020, "_ptsz", Alloc, At(2), At(1), Out(0))
        ("cuMemAllocFromPoolAsync", "", 11020, "_ptsz", Alloc, At(3), At(1), Out(0))
        ("cuMemCreate", "", 10020, "", Alloc, No, At(1), Out(0))
        ("cuMemFree", "_v2", 3020, "", Free, No, No, At(0))
        ("cuMemFreeHost", "", 2000, "", Free, No, No, At(0))
        ("cuMemHostUnregister", "", 4000, "", Free, No, No, At(0))
        ("cuMemFreeAsync", "", 11020, "_ptsz", Free, At(1), No, At(0))
        ("cuMemRelease", "", 10020, "", Free, No, No, At(0))
        ("cuMemUnmap", "", 10020, "", Free, No, No, At(0))
        ("cuMulticastBindMem", "", 12010, "", BindMulticast, No, At(0), No)
        ("cuMulticastBindMem", "_v2", 13010, "", BindMulticast, No, At(0), No)
        ("cuMulticastBindAddr", "", 12010, "", BindMulticast, No, At(0), No)
        ("cuMulticastBindAddr", "_v2", 13010, "", BindMulticast, No, At(0), No)

        ("cuModuleLoad", "", 2000, "", ModuleLoad, No, No, Out(0))
        ("cuModuleLoadData", "", 2000, "", ModuleLoad, No, No, Out(0))
        ("cuModuleLoadDataEx", "", 2010, "", ModuleLoad, No, No, Out(0))
        ("cuModuleLoadFatBinary", "", 2000, "", ModuleLoad, No, No, Out(0))
        ("cuLibraryLoadData", "", 12000, "", ModuleLoad, No, No, Out(0))
        ("cuLibraryLoadFromFile", "", 12000, "", ModuleLoad, No, No, Out(0))
        ("cuLibraryGetModule", "", 12000, "", ModuleLoad, No, No, Out(0))
        ("cuFuncLoad", "", 12040, "", ModuleLoad, No, No, No)
        ("cuModuleUnload", "", 2000, "", ModuleUnload, No, No, At(0))
        ("cuLibraryUnload", "", 12000, "", ModuleUnload, No, No, At(0))
        ("cuModuleGetFunction", "", 2000, "", Lookup, No, No, Out(0))
        ("cuLibraryGetKernel", "", 12000, "", Lookup, No, No, Out(0))
        ("cuKernelGetFunction", "", 12000, "", Lookup, No, At(1), Out(0))

        ("cuCtxSynchronize", "", 2000, "", WaitContext, No, No, No)
        ("cuCtxSynchronize", "_v2", 13000, "", WaitContext, No, At(0), No)
        ("cuStreamSynchronize", "", 2000, "_ptsz", WaitStream, At(0), No, No)
        ("cuEventSynchronize", "", 2000, "", WaitEvent, No, At(0), No)
        ("cuStreamQuery", "", 2000, "_ptsz", PollStream, At(0), No, No)
        ("cuEventQuery", "", 2000, "", PollEvent, No, At(0), No)
        ("cuEventRecord", "", 2000, "_ptsz", EventRecord, At(1), At(0), No)
        ("cuEventRecordWithFlags", "", 11010, "_ptsz", EventRecord, At(1), At(0), No)
        ("cuStreamWaitEvent", "", 3020, "_ptsz", StreamWaitEvent, At(0), At(1), No)
        ("cuStreamWaitValue32", "", 8000, "_ptsz", StreamWaitValue, At(0), At(1), No)
        ("cuStreamWaitValue32", "_v2", 11070, "_ptsz", StreamWaitValue, At(0), At(1), No)
        ("cuStreamWaitValue64", "", 9000, "_ptsz", StreamWaitValue, At(0), At(1), No)
        ("cuStreamWaitValue64", "_v2", 11070, "_ptsz", StreamWaitValue, At(0), At(1), No)
        ("cuStreamBatchMemOp", "", 8000, "_ptsz", StreamWaitValue, At(0), BatchWait, No)
        ("cuStreamBatchMemOp", "_v2", 11070, "_ptsz", StreamWaitValue, At(0), BatchWait, No)
        ("cuCtxRecordEvent", "", 12050, "", ContextEventRecord, No, At(1), At(0))
        ("cuCtxWaitEvent", "", 12050, "", ContextWaitEvent, No, At(1), At(0))
        ("cuGreenCtxRecordEvent", "", 12040, "", ContextEventRecord, No, At(1), At(0))
        ("cuGreenCtxWaitEvent", "", 12040, "", ContextWaitEvent, No, At(1), At(0))

        ("cuStreamCreate", "", 2000, "", CreateStream, No, Int(1), Out(0))
        ("cuStreamCreateWithPriority", "", 5050, "", CreateStream, No, Int(1), Out(0))
        ("cuGreenCtxStreamCreate", "", 12050, "", CreateStreamIn, No, At(1), Out(0))
        ("cuStreamDestroy", "_v2", 4000, "", DestroyStream, At(0), No, No)

        ("cuStreamBeginCapture", "", 10000, "_ptsz", BeginCapture, At(0), No, No)
        ("cuStreamBeginCapture", "_v2", 10010, "_ptsz", BeginCapture, At(0), No, No)
        ("cuStreamBeginCaptureToGraph", "", 12030, "_ptsz", BeginCapture, At(0), No, No)
        ("cuStreamBeginRecaptureToGraph", "", 13030, "_ptsz", BeginCapture, At(0), No, No)
        ("cuStreamEndCapture", "", 10000, "_ptsz", EndCapture, At(0), No, Out(1))
        ("cuGraphInstantiate", "", 10000, "", Instantiate, No, At(1), Out(0))
        ("cuGraphInstantiate", "_v2", 11000, "", Instantiate, No, At(1), Out(0))
        ("cuGraphInstantiateWithFlags", "", 11040, "", Instantiate, No, At(1), Out(0))
        ("cuGraphInstantiateWithParams", "", 12000, "_ptsz", Instantiate, No, At(1), Out(0))
        ("cuGraphExecUpdate", "", 10020, "", UpdateGraph, No, At(1), At(0))
        ("cuGraphExecUpdate", "_v2", 12000, "", UpdateGraph, No, At(1), At(0))

        ("cuCtxSetCurrent", "", 4000, "", SetContext, No, At(0), No)
        ("cuCtxPushCurrent", "_v2", 4000, "", SetContext, No, At(0), No)
        ("cuCtxPopCurrent", "_v2", 4000, "", SetContext, No, No, No)
        ("cuCtxCreate", "_v2", 3020, "", Setup, No, Int(2), Out(0))
        ("cuCtxCreate", "_v3", 11040, "", Setup, No, Int(4), Out(0))
        ("cuCtxCreate", "_v4", 12050, "", Setup, No, Int(3), Out(0))
        ("cuDevicePrimaryCtxRetain", "", 7000, "", RetainContext, No, Int(1), Out(0))
        ("cuGreenCtxCreate", "", 12040, "", CreateSubcontext, No, Int(2), Out(0))
        ("cuCtxFromGreenCtx", "", 12040, "", AliasContext, No, At(1), Out(0))
        ("cuDevicePrimaryCtxGetState", "", 7000, "", ContextState, No, No, No)
        ("cuCtxDestroy", "_v2", 4000, "", Teardown, No, No, No)
        ("cuDevicePrimaryCtxRelease", "", 7000, "", Teardown, No, No, No)
        ("cuDevicePrimaryCtxRelease", "_v2", 11000, "", Teardown, No, No, No)
        ("cuDevicePrimaryCtxReset", "", 7000, "", Teardown, No, No, No)
        ("cuDevicePrimaryCtxReset", "_v2", 11000, "", Teardown, No, No, No)
        ;
        ("cuInit", "", 2000, "", Setup, No, No, No)
        ("host callback", "", 0, "", Callback, No, Tag(0), No)
    } };
}

macro_rules! table {
    ($(($($exported:tt)*))* ; $(($($others:tt)*))*) => { &[$(row!($($exported)*),)* $(row!($($others)*),)*] };
}

macro_rules! row {
    ($name:literal, $version:literal, $since:literal, $per_thread:literal, $op:ident, $stream:expr, $a:expr, $b:expr) => {{
        use Arg::*;
        let symbol = concat!($name, $version);
        Function {
            name: $name,
            symbol,
            since: $since,
            per_thread: $per_thread,
            arguments: arguments(symbol),
            op: Op::$op,
            stream: $stream,
            a: $a,
            b: $b,
        }
    }};
}

const TABLE: &[Function] = driver_functions!(table);
pub const FUNCTION_COUNT: usize = TABLE.len();
pub static FUNCTIONS: &[Function] = TABLE;
const _: () = assert!(FUNCTION_COUNT <= 256, "a record has 8 bits for its function");

/// The first CUDA version whose signatures the table does not vouch for.
pub const UNKNOWN_VERSION: u32 = 14000;

/// A row of the table, and which default stream its caller means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    pub row: u8,
    pub per_thread: bool,
}

impl Form {
    pub const COUNT: usize = 2 * FUNCTION_COUNT;
    pub const CALLBACK: Self = Self { row: FUNCTION_COUNT as u8 - 1, per_thread: false };

    pub const fn index(self) -> usize {
        2 * self.row as usize + self.per_thread as usize
    }

    pub const fn from_index(index: usize) -> Self {
        Self { row: (index / 2) as u8, per_thread: index % 2 == 1 }
    }

    /// For constants. It panics if there is no such row.
    pub const fn function(row: u8) -> &'static Function {
        &TABLE[row as usize]
    }

    pub const fn of_symbol(symbol: &[u8]) -> Option<Self> {
        let mut row = 0;
        while row < TABLE.len() {
            if let Some(rest) = after(symbol, TABLE[row].symbol.as_bytes())
                && (rest.is_empty() || matches!(after(rest, TABLE[row].per_thread.as_bytes()), Some([])))
            {
                return Some(Self { row: row as u8, per_thread: !rest.is_empty() });
            }
            row += 1;
        }
        None
    }

    /// The form that `cuGetProcAddress` returns for a name.
    pub fn of_request(name: &[u8], version: u32, per_thread: bool) -> Option<Self> {
        let row = FUNCTIONS.iter().rposition(|f| f.name.as_bytes() == name && f.since <= version)?;
        Some(Self { row: row as u8, per_thread })
    }
}

/// `strip_prefix`, which is not yet `const`.
const fn after<'a>(mut text: &'a [u8], mut prefix: &[u8]) -> Option<&'a [u8]> {
    loop {
        match (text, prefix) {
            (_, []) => return Some(text),
            ([a, rest @ ..], [b, more @ ..]) if *a == *b => (text, prefix) = (rest, more),
            _ => return None,
        }
    }
}
