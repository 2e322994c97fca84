//! Stock Linux gains and loses CPUs, memory and devices while it runs.
//!
//! A boot of Linux is dear, so each one answers many questions. Tests that are ignored run under
//! `cargo xtask test --slow`.

mod devices;
mod linux;
mod sizes;
mod without_agent;
