//! The collector: phases and counts for a program that asks for them itself. A process has one at a time.

#[allow(unsafe_code)]
mod api;
mod output;
mod session;
mod view;
