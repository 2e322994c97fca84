//! Rust guests that are created, resized and destroyed while the machine runs. `tests/rogue` and
//! `tests/driver` are the guests, with `builtin:echo`.

#[macro_use(on_each_platform)]
extern crate cloison_system_tests;

mod bench;
mod cpus;
mod devices;
mod life;
mod memory;
mod scene;
mod soak;
mod supervisor;
