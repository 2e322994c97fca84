//! Seeded random abuse. An overflow or a bad index panics in this build, and an endless loop hangs.

use crate::mem::{FEATURES, REGION, START, blocks};
use crate::*;
use cloison_virtio::mem::{Poll, Work};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0x1af4);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// The ends of the hole in the memory of [`Guest::probed`].
const EDGES: [Span; 2] = [Span::new(RAM.end(), 0x2000), Span::new(4 * BLOCK - 0x2000, 0x2000)];

fn address() -> impl Strategy<Value = u64> {
    prop_oneof![
        20 => (0..0x40u64).prop_map(|index| ARENA.start.0 + 16 * index),
        20 => 0..0x1000u64,
        2 => RAM.end() - 0x100..RAM.end() + 0x10,
        1 => 4 * BLOCK - 0x100..4 * BLOCK + 0x10,
        1 => u64::MAX - 0x100..,
    ]
}

fn small() -> impl Strategy<Value = u16> {
    prop_oneof![30 => 0..8u16, 1 => any::<u16>()]
}

#[derive(Clone, Debug)]
enum Step {
    Describe { index: u16, span: Span, flags: u16, next: u16 },
    Offer(u16),
    Scribble { offset: u64, value: u16 },
    Access { place: usize, offset: u64, size: u16, value: Option<u64> },
    Serve(Option<u32>),
    Restore { at: usize, byte: u8 },
}

fn step() -> impl Strategy<Value = Step> {
    let size = prop_oneof![9 => (0..8u64).prop_map(|n| 16 * n), 9 => 0..400u64, 1 => 0..1u64 << 32];
    let flags = prop_oneof![6 => 0..4u16, 1 => Just(4), 1 => any::<u16>()];
    let value = proptest::option::of(prop_oneof![0..16u64, address(), any::<u64>()]);
    let offset = prop_oneof![(0..0x20u64).prop_map(|n| 2 * n), 0..0xc0u64, 0..0x1_0000u64];
    prop_oneof![
        8 => (0..8u16, address(), size, flags, small()).prop_map(|(index, at, size, flags, next)| {
            Step::Describe { index, span: Span::new(at, size), flags, next }
        }),
        5 => small().prop_map(Step::Offer),
        1 => (0..0x100u64, small()).prop_map(|(offset, value)| Step::Scribble { offset, value }),
        4 => (0..5usize, offset, 0..10u16, value)
            .prop_map(|(place, offset, size, value)| Step::Access { place, offset, size, value }),
        5 => proptest::option::of(0..600u32).prop_map(Step::Serve),
        1 => (0..SAVED_SIZE, any::<u8>()).prop_map(|(at, byte)| Step::Restore { at, byte }),
    ]
}

/// A device that fills what it can write, first from what it can read. True if it has more to do.
fn serve(guest: &mut Guest, wanted: Option<u32>) -> bool {
    let (memory, mut chain, mut budget) = (&guest.memory, Chain::default(), Budget::new(16));
    let Some(queue) = guest.function.transport.queue(0) else { return false };
    while match wanted {
        Some(bytes) => queue.gather(memory, &mut chain, bytes, &mut budget) == Gathered::Enough,
        None => queue.pop(memory, &mut chain, &mut budget),
    } {
        let (mut reader, mut writer) = (chain.reader(memory), chain.writer(memory));
        let size = reader.left().min(writer.left());
        copy(&mut reader, &mut writer, size).expect("a chain is checked when it is taken");
        writer.write(&pattern(writer.left().min(0x1000) as usize)).unwrap();
        let written = writer.written();
        queue.complete(memory, &mut chain, written);
    }
    budget.is_spent()
}

#[derive(Clone, Debug)]
enum MemStep {
    Ask { kind: u16, first: u64, count: u16 },
    Request(u64),
    Work,
    Decline,
    Reset,
    Crash,
}

fn mem_step() -> impl Strategy<Value = MemStep> {
    let kind = prop_oneof![5 => Just(0u16), 4 => Just(1u16), 1 => 2..5u16];
    let first = prop_oneof![9 => 60..68u64, 1 => 0..130u64];
    let count = prop_oneof![9 => 1..3u16, 1 => 0..140u16];
    prop_oneof![
        8 => (kind, first, count).prop_map(|(kind, first, count)| MemStep::Ask { kind, first, count }),
        2 => (0..12u64).prop_map(MemStep::Request),
        12 => Just(MemStep::Work),
        1 => Just(MemStep::Decline),
        1 => Just(MemStep::Reset),
        1 => Just(MemStep::Crash),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_range_is_ram_when_each_of_its_blocks_is(
        changes in vec((any::<bool>(), 0..140u64, 0..140u64), 0..6),
        ranges in vec((0..140 * BLOCK, prop_oneof![1..2 * BLOCK, 1..140 * BLOCK]), 20),
    ) {
        let (mut memory, mut model) = (GuestMemory::simulated(130 * BLOCK), [false; 300]);
        for (add, first, count) in changes {
            let span = Span::new(first * BLOCK, count * BLOCK);
            if add { memory.add(span) } else { memory.remove(span) }
            for (block, present) in (0..130).zip(&mut model) {
                *present = if (first..first + count).contains(&block) { add } else { *present };
            }
        }
        for (start, size) in ranges {
            let touched = start / BLOCK..=(start + size - 1) / BLOCK;
            let is_ram = (0..).zip(model).all(|(block, is)| is || !touched.contains(&block));
            prop_assert_eq!(memory.check(Span::new(start, size)).is_ok(), is_ram);
        }
    }

    #[test]
    fn rings_and_registers_never_lead_outside(features in 0..4u64, steps in vec(step(), 0..150)) {
        let mut guest = Guest::started(features << 28, 8);
        for step in steps {
            let driver = &mut guest.driver;
            let places = [driver.pci, driver.common, driver.common, driver.table, driver.config];
            let ring = &mut driver.rings[0];
            match step {
                Step::Describe { index, span, flags, next } => {
                    ring.describe(ring.descriptors, index, span, flags, next);
                }
                Step::Offer(head) => ring.offer(head),
                Step::Scribble { offset, value } => {
                    guest.memory.store(ring.descriptors + offset, value).unwrap();
                }
                Step::Access { place, offset, size, value: Some(value) } => {
                    guest.function.write(places[place] + offset, size, value);
                }
                Step::Access { place, offset, size, value: None } => {
                    let value = guest.function.read(places[place] + offset, size);
                    prop_assert!(size >= 8 || value >> (8 * size) == 0);
                }
                Step::Serve(wanted) => {
                    let is_done = (0..10_000).any(|_| {
                        let is_busy = serve(&mut guest, wanted);
                        guest.flush();
                        !is_busy && !guest.listen()
                    });
                    prop_assert!(is_done, "the device never rests");
                }
                Step::Restore { at, byte } => {
                    let mut saved = guest.function.transport.save();
                    saved[at] = byte;
                    let (device, how) = (Plain::default(), Revival::Resume);
                    guest.function = Function::restore(SLOT, device, &saved, &guest.memory, how);
                }
            }
            if !guest.function.transport.is_running() {
                guest.function.power_cycle();
                guest.driver = Driver::probe(&mut guest.function, SLOT, &guest.memory, ARENA);
                guest.driver.start(&mut guest.function, features << 28, 8);
            }
        }
        guest.driver.memory.add(Span::new(0, 4 * BLOCK));
        for edge in EDGES {
            prop_assert!(guest.driver.bytes(edge) == [0; 0x2000], "a hole was written");
        }
    }

    #[test]
    fn a_guest_never_gains_more_than_is_requested(steps in vec(mem_step(), 0..100)) {
        let mut guest = Guest::requesting(6);
        // What the hypervisor has mapped.
        let mut mapped = guest.memory.clone();
        for step in steps {
            let before = guest.function.plugged();
            match (step, guest.poll()) {
                (MemStep::Ask { kind, first, count }, _) if guest.driver.rings[0].room() >= 2 => {
                    guest.driver.mem_request(kind, START + first * BLOCK, count);
                }
                (MemStep::Request(count), _) => guest.function.set_requested(count * BLOCK),
                (MemStep::Work, Poll::Work(work)) => {
                    let (Work::Plug(span) | Work::Unplug(span)) = work;
                    prop_assert!(span.start >= REGION.start && span.end() <= REGION.end());
                    prop_assert_eq!(guest.memory.present(span), 0);
                    if work == Work::Plug(span) {
                        prop_assert_eq!(mapped.present(span), 0);
                        mapped.add(span);
                    } else {
                        mapped.remove(span);
                    }
                    guest.function.finish(&mut guest.memory);
                    let after = guest.function.plugged();
                    prop_assert!(after <= before || after <= guest.function.requested());
                }
                (MemStep::Decline, _) => guest.function.decline(&guest.memory),
                (MemStep::Reset, _) => guest.driver.start(&mut guest.function, FEATURES, 16),
                (MemStep::Crash, _) => {
                    let all = (0..128).map(|block| blocks(block, 1));
                    guest.crash(&all.filter(|&span| mapped.present(span) > 0).collect::<Vec<_>>());
                }
                _ => {}
            }
            prop_assert_eq!(guest.fault(), None);
            while guest.driver.rings[0].take_used().is_some() {}
            for span in (56..72).map(|block| blocks(block, 1)) {
                prop_assert!(guest.memory.present(span) <= mapped.present(span));
            }
            if guest.poll() == Poll::Idle {
                let sizes = [guest.function.plugged(), guest.memory.present(REGION)];
                prop_assert_eq!(sizes, [mapped.present(REGION); 2]);
            }
        }
    }
}
