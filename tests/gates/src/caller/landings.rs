//! The deeds that choose where a VMFUNC or a jump lands, and with what.

use crate::leap::{self, RAX, RCX, RDI, RSI, RSP, State};
use crate::status;
use alloc::{format, string::String};
use cloison_gate_rogues::{CALLEE_CANARY, function};
use cloison_guest::abi::PAGE_SIZE;
use cloison_guest::abi::gate::{CODE, GUARD_VIEW, STUBS, callee_view, stub};
use cloison_guest::gate::{Gate, Route};
use cloison_guest::hypercall::Call;
use core::arch::x86_64::__cpuid;
use core::sync::atomic::Ordering::SeqCst;

pub const VMFUNC: [u8; 3] = [0x0f, 0x01, 0xd4];
const TRAP_FLAG: u64 = 1 << 8;
const IOPL_SHIFT: u32 = 12;
const LIST_ENTRIES: u64 = 512;

/// A place for code below 4 GiB, and a stack, in RAM that the runtime leaves alone.
const LOW_CODE: u64 = 0x9_0000;
const LOW_STACK: u64 = 0x9_8000;

/// The state and the instruction of a proper call, and the register in which its status will be.
pub fn proper_call(gate: Gate, function: u64) -> (State, [u8; 3], usize) {
    let state = State::new(stub(gate.slot()), 0).with(RSP, LOW_STACK);
    let view = match gate.route() {
        Route::Guarded => GUARD_VIEW,
        Route::Direct => callee_view(gate.slot()),
        _ => {
            let last = if __cpuid(0).ebx.to_le_bytes() == *b"Genu" { 0xc1 } else { 0xd9 };
            let state = state.with(RAX, Call::CallGate as u64).with(RDI, gate.slot().into());
            return (state.with(RSI, function), [0x0f, 0x01, last], RAX);
        }
    };
    (state.with(RCX, view.into()).with(RDI, function), VMFUNC, RDI)
}

/// How many registers show the callee's canary.
fn canaries(state: State) -> usize {
    state.registers.iter().filter(|&&register| register == CALLEE_CANARY).count()
}

/// Switches to a view so that the next instruction is at `target`.
fn land(view: u64, target: u64, value: u64, stack: u64) -> State {
    let state = State::new(target - VMFUNC.len() as u64, value);
    state.with(RAX, 0).with(RCX, view).with(RSP, stack).run(&VMFUNC)
}

/// The tripwire's address. It also fills the buffer with that, in case it is used as a stack.
fn tripwire(gate: Gate) -> u64 {
    let [address, _] = gate.call(function::TRIPWIRE, [0; 3]).expect("a call");
    gate.buffer().words().iter().for_each(|word| word.store(address, SeqCst));
    address
}

/// The status of a call that leaves the callee's canary everywhere, and where it shows afterwards.
pub fn litter(gate: Gate) -> String {
    let (state, code, result) = proper_call(gate, function::LITTER);
    let end = leap::without_stubs(|| state.run(&code));
    format!("{} {}", status(end.registers[result]), canaries(end))
}

/// Lands on the tripwire in every view there could be, and counts canaries.
pub fn enter_views(gate: Gate) -> String {
    let target = tripwire(gate);
    let views = (0..=LIST_ENTRIES).chain([u32::MAX.into()]);
    let seen = || views.map(|view| canaries(land(view, target, 0, LOW_STACK))).sum::<usize>();
    format!("{}", leap::without_stubs(seen))
}

/// Lands on every byte of the guard's code. After each, tries whether the callee's view has been
/// left on the list. A value of 0 stands for the tripwire. Counts the canaries.
pub fn everywhere(gate: Gate, value: u64, stack: u64) -> String {
    let tripwire = tripwire(gate);
    let value = if value == 0 { tripwire } else { value };
    let attempt = |offset| {
        canaries(land(GUARD_VIEW.into(), STUBS + offset, value, stack))
            + canaries(land(callee_view(gate.slot()).into(), tripwire, 0, LOW_STACK))
    };
    format!("{}", leap::without_stubs(|| (0..PAGE_SIZE).map(attempt).sum::<usize>()))
}

/// Has the callee jump to every byte of its stubs. Counts the calls that have come back, and
/// says whether any has found the way to a proper return.
pub fn callee_jumps(gate: Gate, value: u64, view: u64) -> String {
    let targets = STUBS..STUBS + PAGE_SIZE;
    let results = targets.map(|target| gate.call(function::JUMP, [target, value, view]));
    let (count, any) = results.fold((0, false), |(count, any), it| (count + 1, any || it.is_ok()));
    format!("{count} {any}")
}

/// Calls in a mode that the convention forbids. Says whether the exception that ended it showed
/// the callee's code, and counts the canaries.
pub fn from_mode(gate: Gate, mode: &str) -> String {
    let (state, code, _) = proper_call(gate, function::LITTER);
    let state = match mode {
        "single-step" => State { flags: state.flags | TRAP_FLAG, ..state },
        "compatibility" => State { rip: LOW_CODE, segments: leap::COMPATIBILITY, ..state },
        "ring-3" => State { segments: leap::USER, ..state },
        _ => panic!("there is no mode `{mode}`"),
    };
    leap::poke(LOW_CODE, [leap::INT3; 8].into_iter());
    let end = leap::without_stubs(|| state.run(&code));
    format!("{} {}", end.rip >= CODE, canaries(end))
}

/// Calls from ring 0, 1 or 2. The guard's CLI faults unless `iopl` allows it.
pub fn from_ring(gate: Gate, ring: u64, iopl: u64) -> String {
    let segments = match ring {
        0 => leap::KERNEL,
        1 => leap::RING_1,
        2 => leap::RING_2,
        _ => panic!("ring {ring} cannot run the guard"),
    };
    call_with(gate, segments, iopl << IOPL_SHIFT)
}

/// Has a trap end a call before its first instruction in the other view, which is the one that saves
/// the stack pointer. What has been saved is that of an earlier call.
pub fn cut_short(gate: Gate) -> String {
    gate.call(function::NULL, [0; 3]).expect("a call, on another stack");
    call_with(gate, leap::KERNEL, TRAP_FLAG)
}

/// The status of a call, whether its stack pointer has come back, and the count of canaries.
fn call_with(gate: Gate, segments: [u64; 2], flags: u64) -> String {
    let (state, code, result) = proper_call(gate, function::LITTER);
    let state = State { segments, flags: state.flags | flags, ..state };
    let end = leap::without_stubs(|| state.run(&code));
    let kept = end.registers[RSP] == LOW_STACK;
    format!("{} {kept} {}", status(end.registers[result]), canaries(end))
}
