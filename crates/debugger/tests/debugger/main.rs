mod dumps;
mod failures;
mod proofs;
mod real_gdb;
mod recorded;
mod support;
mod titles;
