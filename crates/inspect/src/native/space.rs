//! Which module lies at which address of one process.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::call::Call;
use super::module::{Module, Modules};
use crate::proc::Mapping;

/// Whether a file is the recorder that lives in the job, in either build. Its name ends in a hash.
pub fn is_black_box(file_name: &str) -> bool {
    ["libgpuwhy-blackbox-", "libgpuwhy-tracing-"].iter().any(|start| file_name.starts_with(start))
}

pub struct AddressSpace<'a> {
    pid: u32,
    modules: &'a Modules,
    /// A module is opened when an address first falls in it: a process has hundreds, and stacks touch few.
    mappings: Vec<(Mapping, OnceCell<Option<Loaded>>)>,
    /// The instruction before each return address. Threads share most of theirs.
    pub(super) calls: RefCell<HashMap<u64, Option<Call>>>,
}

#[derive(Clone)]
pub struct Loaded {
    pub module: Arc<Module>,
    pub bias: u64,
}

/// An instruction of a stack, with what is needed to name it.
#[derive(Clone)]
pub struct Location {
    pub address: u64,
    pub module_name: Option<String>,
    pub loaded: Option<Loaded>,
}

impl<'a> AddressSpace<'a> {
    pub fn new(pid: u32, mappings: &[Mapping], modules: &'a Modules) -> Self {
        let code = mappings.iter().filter(|mapping| mapping.executable);
        let mappings = code.map(|mapping| (mapping.clone(), OnceCell::new())).collect();
        Self { pid, modules, mappings, calls: RefCell::default() }
    }

    fn entry(&self, address: u64) -> Option<&(Mapping, OnceCell<Option<Loaded>>)> {
        let index = self.mappings.partition_point(|(mapping, _)| mapping.range.end <= address);
        self.mappings.get(index).filter(|(mapping, _)| mapping.range.contains(&address))
    }

    /// `None` if the address is not code.
    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        self.entry(address).map(|(mapping, _)| mapping)
    }

    pub fn find(&self, wanted: impl Fn(&Mapping) -> bool) -> Option<&Mapping> {
        self.mappings.iter().map(|(mapping, _)| mapping).find(|mapping| wanted(mapping))
    }

    pub fn loaded(&self, address: u64) -> Option<&Loaded> {
        let (mapping, cell) = self.entry(address)?;
        let load = || {
            let module = self.modules.get(self.pid, mapping)?;
            Some(Loaded { bias: module.bias(mapping)?, module })
        };
        cell.get_or_init(load).as_ref()
    }

    pub fn locate(&self, address: u64) -> Location {
        let name = self.mapping(address).map(Mapping::file_name).filter(|name| !name.is_empty());
        Location { address, module_name: name.map(str::to_owned), loaded: self.loaded(address).cloned() }
    }
}

pub fn is_libc(file_name: &str) -> bool {
    ["libc.so", "libc-", "libpthread"].iter().any(|start| file_name.starts_with(start))
}
