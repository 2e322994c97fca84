//! The guest of the gate tests, as a caller or an owner. It takes lines of deeds from its console.
//!
//! Deeds are separated by `;`, and each is answered by one line in angle brackets. They say what
//! happened, and the tests judge it. Breaking the rules is this program's job. Its unsafe blocks
//! are sound only in that the hypervisor must contain them.
#![no_std]
#![no_main]

extern crate alloc;

mod crew;
mod honest;
mod landings;
mod leap;
mod pinning;
mod signals;

use alloc::{format, string::String, vec::Vec};
use cloison_guest::gate::{self, Error, Gate};
use cloison_guest::{console, entry, hypercall, println};
use core::sync::atomic::Ordering::SeqCst;

entry!(main);

fn main() {
    leap::prepare();
    crew::start();
    println!("<ready>");
    let mut gate = None;
    loop {
        let bytes = core::iter::repeat_with(console::read).take_while(|byte| *byte != b'\n');
        for deed in bytes.map(char::from).collect::<String>().split(';') {
            println!("<{}>", perform(&deed.split_whitespace().collect::<Vec<_>>(), &mut gate));
        }
    }
}

fn perform(words: &[&str], chosen: &mut Option<Gate>) -> String {
    let mut choose = |gate: Result<Gate, Error>| {
        *chosen = gate.ok();
        gate.map_or_else(|error| format!("{error:?}"), |gate| format!("{:?}", gate.route()))
    };
    match *words {
        ["open", name] => choose(Gate::open(name)),
        ["open", name, "by-hypercall"] => choose(Gate::open(name).map(Gate::by_hypercall)),
        ["tally", name] => gate::state(name).map_or_else(
            |error| format!("{error:?}"),
            |state| format!("{} {}", state.words()[0].load(SeqCst), state.words()[1].load(SeqCst)),
        ),
        ["power-off"] => cloison_guest::power_off(),
        ["reset"] => cloison_guest::reset(),
        _ => use_gate(chosen.expect("an open gate"), words),
    }
}

fn use_gate(gate: Gate, words: &[&str]) -> String {
    match *words {
        ["call", function, ref rest @ ..] => {
            let argument = |index| rest.get(index).copied().map_or(0, number);
            outcome(gate.call(number(function), core::array::from_fn(argument)))
        }
        ["cost"] => honest::cost(gate),
        ["who"] => honest::who(gate),
        ["put", key, value] => honest::put(gate, key, value),
        ["get", key] => honest::get(gate, key),
        ["crowd", cpus, rounds] => honest::crowd(gate, number(cpus), number(rounds)),
        ["registers"] => honest::registers(gate),
        ["vandal", flags] => honest::survive_vandal(gate, number(flags)),
        ["read-mine"] => honest::offer_memory(gate),
        ["hang-and-power-off"] => signals::hang_and_power_off(gate),

        ["litter"] => landings::litter(gate),
        ["enter-views"] => landings::enter_views(gate),
        ["land", value, stack] => landings::everywhere(gate, number(value), number(stack)),
        ["jumps", value, view] => landings::callee_jumps(gate, number(value), number(view)),
        ["from", mode] => landings::from_mode(gate, mode),
        ["from-ring", ring, iopl] => landings::from_ring(gate, number(ring), number(iopl)),
        ["cut-short"] => landings::cut_short(gate),
        ["alter", what] => pinning::alter(gate, what),
        ["pending", who] => signals::pending(gate, who),
        ["disturb", with] => signals::disturb(gate, with),
        _ => panic!("there is no deed {words:?}"),
    }
}

fn outcome(result: Result<[u64; 2], Error>) -> String {
    result.map_or_else(|error| format!("{error:?}"), |[a, b]| format!("{a:#x} {b:#x}"))
}

/// The status of a hypercall or a stub, in words.
fn status(number: u64) -> String {
    match hypercall::Error::from_number(number) {
        Some(error) => format!("{error:?}"),
        None if number == 0 => "ok".into(),
        None => format!("{number:#x}"),
    }
}

fn number(text: &str) -> u64 {
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |it| u64::from_str_radix(it, 16));
    parsed.unwrap_or_else(|_| panic!("`{text}` is not a number"))
}
