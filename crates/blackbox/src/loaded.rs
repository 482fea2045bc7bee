//! Reads the loaded libraries' symbol tables directly.
//!
//! `dlsym` will not do inside a wrapper: it takes the loader's lock, clears the job's pending `dlerror()`, and
//! misses a driver that was loaded with `RTLD_LOCAL`.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{Elf64_Phdr, Elf64_Sym, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, dl_phdr_info};

use crate::loader_lock::Walk;
use crate::sys;

/// Counts the calls of `dlclose`, after which an address may mean something else.
pub static UNLOADS: AtomicU32 = AtomicU32::new(0);

pub fn doubt_addresses() {
    UNLOADS.fetch_add(1, Relaxed);
}

/// An address in this library. An exported function's would not do: another library can define that name.
pub fn ours() -> usize {
    ours as *const () as usize
}

pub fn is_ours(address: usize) -> bool {
    code_at(address).is_some_and(|object| Some(object) == code_at(ours()))
}

/// The path of the object that has code at `address`, as the loader keeps it. The executable's is empty.
pub fn code_at(address: usize) -> Option<*const c_char> {
    find(|object| object.has_code_at(address).then_some(object.path))
}

pub fn with_code_at<T>(address: usize, visit: impl Fn(&Object) -> Option<T>) -> Option<T> {
    find(|object| object.has_code_at(address).then(|| visit(object)))?
}

/// The path of the first object whose file's name begins so.
pub fn path_of(start: &[u8]) -> Option<*const c_char> {
    // SAFETY: the loader's paths are C strings.
    find(|object| unsafe { file_name(object.path) }.starts_with(start).then_some(object.path))
}

/// # Safety
/// `path` is null or a C string that lives for `'a`.
unsafe fn file_name<'a>(path: *const c_char) -> &'a [u8] {
    // SAFETY: it is null or a C string.
    let path = unsafe { sys::text(path as usize) };
    path.and_then(|path| path.rsplit(|byte| *byte == b'/').next()).unwrap_or_default()
}

/// The name of the file that has code at `address`, or nothing.
///
/// # Safety
/// The object stays loaded for `'a`.
pub unsafe fn file_at<'a>(address: usize) -> &'a [u8] {
    // SAFETY: the loader's paths are C strings.
    code_at(address).map_or(&[], |path| unsafe { file_name(path) })
}

/// The first definition of a function or a variable, in load order; else 0.
#[inline(never)]
pub fn symbol(name: &[u8]) -> usize {
    // SAFETY: as in `function_after`.
    find(|object| unsafe { object.symbol([name, b""], true) }).unwrap_or(0)
}

/// Its definition in the object that has code at `address`; else 0.
#[inline(never)]
pub fn symbol_beside(address: usize, name: &[u8]) -> usize {
    // SAFETY: as in `function_after`.
    with_code_at(address, |object| unsafe { object.symbol([name, b""], true) }).unwrap_or(0)
}

/// The first definition of a function, in load order, after the object at `address`, or in any for 0; else 0.
pub fn function_after(address: usize, name: [&[u8]; 2]) -> usize {
    let mut passed = address == 0;
    let search = |object: &Object| {
        // SAFETY: the loader keeps the object mapped during the visit, and has itself relied on these tables.
        let found = if passed { unsafe { object.symbol(name, false) } } else { None };
        passed |= object.has_code_at(address);
        found
    };
    find(search).unwrap_or(0)
}

fn find<T>(mut search: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: `data` is the closure below, and `info` is the loader's. Old ones leave out its later fields.
        unsafe {
            let (base, path) = ((*info).dlpi_addr as usize, (*info).dlpi_name);
            let object = Object { base, path, headers: (*info).dlpi_phdr, count: (*info).dlpi_phnum };
            (*data.cast::<Visit>())(&object).into()
        }
    }
    let (mut found, mut walk) = (None, Walk::begin());
    let mut each: Visit = &mut |object| {
        walk.has_the_lock();
        found = search(object);
        found.is_some()
    };
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut each).cast()) };
    found
}

/// An executable or a library, during a visit.
pub struct Object {
    pub base: usize,
    pub path: *const c_char,
    headers: *const Elf64_Phdr,
    count: u16,
}

impl Object {
    fn headers(&self) -> impl Iterator<Item = &Elf64_Phdr> {
        // SAFETY: the loader gives this many.
        (0..usize::from(self.count)).map(|index| unsafe { &*self.headers.add(index) })
    }

    fn has_code_at(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.base);
        self.headers().any(|h| {
            h.p_type == PT_LOAD
                && h.p_flags & PF_X != 0
                && offset.wrapping_sub(h.p_vaddr as usize) < h.p_memsz as usize
        })
    }

    /// The address of `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<usize> {
        self.headers()
            .find(|h| h.p_type == PT_GNU_EH_FRAME)
            .map(|h| self.base.wrapping_add(h.p_vaddr as usize))
    }

    /// Where the dynamic section says a table is.
    ///
    /// # Safety
    /// The object stays loaded.
    unsafe fn table<T>(&self, tag: usize) -> Option<*const T> {
        let dynamic =
            self.base.wrapping_add(self.headers().find(|h| h.p_type == PT_DYNAMIC)?.p_vaddr as usize);
        // SAFETY: the section is pairs of a tag and a value, up to a zero tag.
        let entries = (0..usize::MAX).map(|index| unsafe { *(dynamic as *const [usize; 2]).add(index) });
        let [_, address] = entries.take_while(|[found, _]| *found != 0).find(|[found, _]| *found == tag)?;
        // The loader relocates these in place, except in a read-only section such as the vDSO's.
        Some(if address < self.base { self.base.wrapping_add(address) } else { address } as *const T)
    }

    /// # Safety
    /// The object stays loaded.
    #[inline(never)]
    unsafe fn symbol(&self, name: [&[u8]; 2], or_variable: bool) -> Option<usize> {
        const DT_HASH: usize = 4;
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        const STT_FUNC: u8 = 2;
        let name = || name[0].iter().chain(name[1]).copied();
        // SAFETY: both kinds of hash table lead only to valid symbols, whose names are C strings.
        unsafe {
            let (strings, symbols) = (self.table::<u8>(DT_STRTAB)?, self.table::<Elf64_Sym>(DT_SYMTAB)?);
            let check = |index: u32| {
                let symbol = &*symbols.add(index as usize);
                let same = name()
                    .chain([0])
                    .zip(symbol.st_name as usize..)
                    .all(|(byte, at)| *strings.add(at) == byte);
                (same && symbol.st_shndx != 0 && (or_variable || symbol.st_info & 0xf == STT_FUNC))
                    .then(|| self.base + symbol.st_value as usize)
            };
            if let Some(table) = self.table::<u32>(DT_GNU_HASH) {
                let hash = name().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
                let [bucket_count, first_hashed, filter_words] = *table.cast::<[u32; 3]>();
                let buckets = table.add(4 + 2 * filter_words as usize);
                let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
                while index != 0 {
                    if let Some(address) = check(index) {
                        return Some(address);
                    }
                    let is_last = *buckets.add((bucket_count + index - first_hashed) as usize) & 1 != 0;
                    index = if is_last { 0 } else { index + 1 };
                }
                return None;
            }
            // The old kind of table is rare, and its second word is the number of symbols.
            (0..*self.table::<u32>(DT_HASH)?.add(1)).find_map(check)
        }
    }
}
