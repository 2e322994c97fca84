//! Deeds for a driver whose devices, memory and CPUs come and go.

use crate::{edu, memory};
use alloc::{format, string::String, vec::Vec};
use cloison_guest::abi::{ApicId, GuestPhys};
use cloison_guest::dma::BusAddress;
use cloison_guest::pci::{Function, Message};
use cloison_guest::{mmio, println, resize};
use core::iter;
use spin::mutex::SpinMutex;

const VECTOR: u8 = 0x40;

static HELD: SpinMutex<Vec<Function>> = SpinMutex::new(Vec::new());

pub fn follow() -> String {
    resize::follow(|_| {});
    "following".into()
}

pub fn events() -> String {
    format!("{:?}", iter::from_fn(resize::next_event).collect::<Vec<_>>())
}

/// Claims each `edu` that it can, or drops them all, and says how many it holds.
pub fn hold(claim: bool) -> String {
    let mut held = HELD.lock();
    held.clear();
    if claim {
        held.extend(edu::devices().filter_map(|device| device.claim().ok()));
    }
    format!("{} held", held.len())
}

/// Has the first `edu` write to an address.
pub fn poke(address: u64) -> String {
    memory::load();
    // SAFETY: the test answers for the address.
    unsafe { edu::all()[0].store(BusAddress(address), memory::CAPACITY, false) };
    edu::all()[0].finish();
    "done".into()
}

/// Has it do so for ever.
pub fn flood(address: u64) -> ! {
    poke(address);
    println!("<flooding>");
    loop {
        // SAFETY: the test answers for the address.
        unsafe { edu::all()[0].store(BusAddress(address), memory::CAPACITY, true) };
        edu::all()[0].finish();
    }
}

pub fn peek(address: u64) -> String {
    // SAFETY: the test answers for the address.
    format!("{:#x}", unsafe { mmio::read::<u8>(GuestPhys(address)) })
}

/// Points the first `edu`'s MSI at a CPU.
pub fn aim(cpu: u32) -> String {
    edu::functions()[0].enable_msi(Message::fixed(ApicId(cpu), VECTOR)).unwrap();
    "ok".into()
}
