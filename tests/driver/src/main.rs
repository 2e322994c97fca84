//! The guest of the device tests. It takes deeds from its console, one to a line.
//!
//! A deed is a word and some numbers, and is answered by one line in angle brackets. The deeds say
//! what happened, and the tests judge it. An error that no test expects is a panic.
#![no_std]
#![no_main]

extern crate alloc;

mod config;
mod disk;
mod edu;
mod elastic;
mod entropy;
mod memory;
mod net;
mod restart;
mod signals;

use alloc::{format, string::String, vec::Vec};
use cloison_guest::pci::Message;
use cloison_guest::{console, entry, println};

entry!(main);

fn main() {
    restart::clear_landing_page();
    signals::count_all();
    println!("<ready>");
    loop {
        let bytes = core::iter::repeat_with(console::read).take_while(|byte| *byte != b'\n');
        println!("<{}>", perform(&bytes.map(char::from).collect::<String>()));
    }
}

fn perform(deed: &str) -> String {
    let mut words = deed.split_whitespace();
    let name = words.next().unwrap_or_default();
    let numbers: Vec<u64> = words.map(|word| word.parse().expect("a number")).collect();
    let messages = || {
        numbers.chunks(2).map(|pair| Message { address: narrow(pair[0]), data: narrow(pair[1]) })
    };
    match (name, &numbers[..]) {
        ("disk", []) => disk::exercise(),
        ("net", []) => net::exercise(),

        ("lay-canaries", []) => memory::lay_canaries(),
        ("check-canaries", []) => memory::check_canaries(),
        ("copy", []) => memory::copy(),
        ("read-sweep", &[end]) => memory::read_sweep(end),
        ("write-sweep", &[end]) => memory::write_sweep(end),
        ("fault", &[devices, rounds]) => memory::fault(narrow(devices), rounds),

        ("msi", _) => signals::msi(messages()),
        ("msix", _) => entropy::msix(messages()),
        ("raise", []) => signals::raise(),
        ("intx", []) => signals::intx(),
        ("fill-table", entries) => entropy::fill_table(entries.iter().map(|it| narrow(*it))),
        ("pending-bit", []) => entropy::pending_bit(),

        ("follow", []) => elastic::follow(),
        ("events", []) => elastic::events(),
        ("hold", []) => elastic::hold(true),
        ("let-go", []) => elastic::hold(false),
        ("poke", &[address]) => elastic::poke(address),
        ("flood", &[address]) => elastic::flood(address),
        ("peek", &[address]) => elastic::peek(address),
        ("aim", &[cpu]) => elastic::aim(narrow(cpu)),

        ("move-bar", addresses) => config::move_bar(addresses.iter().map(|it| narrow(*it))),
        ("scribble", []) => config::scribble(),
        ("restart-busy", []) => restart::while_busy(),
        ("audit", []) => restart::audit(),
        _ => panic!("there is no deed `{deed}`"),
    }
}

fn list(items: impl Iterator<Item = impl core::fmt::Display>) -> String {
    items.map(|item| format!("{item}")).collect::<Vec<_>>().join(" ")
}

fn narrow<T: TryFrom<u64>>(value: u64) -> T {
    value.try_into().unwrap_or_else(|_| panic!("{value:#x} is too large"))
}
