use crate::*;
use cloison_virtio::driver::{Ring, Used};

const BYTE: Span = Span::new(0, 1);

fn gather(guest: &mut Guest, chain: &mut Chain, bytes: u32) -> Gathered {
    let queue = guest.function.transport.queue(0).unwrap();
    queue.gather(&guest.memory, chain, bytes, &mut Budget::new(1))
}

#[test]
fn bytes_go_from_guest_to_guest_however_they_are_cut() {
    let [mut sender, mut receiver] = [(); 2].map(|()| Guest::started(feature::COMMON, 4));
    let bytes = pattern(5000);
    let mut pieces: Vec<_> = bytes.chunks(333).map(|piece| sender.driver.buffer(piece)).collect();
    pieces.insert(1, Span::new(u64::MAX, 0));
    sender.driver.add_indirect(0, &pieces, &[]);
    let spaces = [1, 4000, 2000].map(|size| receiver.driver.space(size));
    let head = receiver.driver.rings[0].add(&[], &spaces);

    let (from, mut to) = (sender.pop().unwrap(), receiver.pop().unwrap());
    let (mut reader, mut writer) = (from.reader(&sender.memory), to.writer(&receiver.memory));
    let header: [u8; 400] = reader.get().unwrap();
    let mut place = writer.clone();
    writer.skip(400).unwrap();
    assert_eq!(copy(&mut reader, &mut writer, 4601), Err(CopyFault::Source(Fault::Short)));
    copy(&mut reader, &mut writer, 4600).unwrap();
    place.put(&header).unwrap();
    assert_eq!((reader.left(), writer.written(), writer.left()), (0, 5000, 1001));
    assert_eq!(reader.skip(1), Err(Fault::Short));

    receiver.complete(&mut to, 5000);
    assert_eq!(receiver.driver.rings[0].take_used(), None, "not before the flush");
    receiver.flush();
    assert_eq!(receiver.driver.rings[0].take_used(), Some(Used { head, written: 5000 }));
    let arrived = spaces.map(|space| receiver.driver.bytes(space)).concat();
    assert_eq!(arrived, [bytes, vec![0; 1001]].concat());
}

#[test]
fn a_copy_blames_the_guest_whose_ram_has_gone() {
    let span = Span::new(BLOCK, 100);
    let fault = Fault::Outside(span);
    for (loser, blame) in
        [CopyFault::Source(fault), CopyFault::Destination(fault)].iter().enumerate()
    {
        let mut guests = [(); 2].map(|()| Guest::started(0, 4));
        let [from, to] = guests.each_mut().map(|guest| {
            guest.driver.rings[0].add(&[span], &[span]);
            guest.pop().unwrap()
        });
        guests[loser].memory.remove(span);
        let (mut from, mut to) = (from.reader(&guests[0].memory), to.writer(&guests[1].memory));
        assert_eq!(copy(&mut from, &mut to, 100), Err(*blame));
    }
}

#[test]
fn receive_buffers_are_merged_or_left_alone() {
    let (mut guest, mut chain) = (Guest::started(feature::COMMON, 4), Chain::default());
    let add = |guest: &mut Guest| guest.driver.rings[0].add(&[], &[Span::new(0, 100)]);
    let mut heads = vec![add(&mut guest), add(&mut guest)];
    assert_eq!(gather(&mut guest, &mut chain, 250), Gathered::NotYet);
    assert!(!guest.listen(), "what it has seen is no reason to stay awake");
    guest.driver.rings[0].needs_kick();
    heads.push(add(&mut guest));
    assert!(guest.driver.rings[0].needs_kick());

    add(&mut guest);
    assert_eq!(gather(&mut guest, &mut chain, 401), Gathered::Never);
    assert_eq!(gather(&mut guest, &mut chain, 250), Gathered::Enough);
    assert_eq!((chain.buffers(), chain.writable()), (3, 300));
    guest.complete(&mut chain, 250);
    guest.flush();
    for (head, written) in heads.into_iter().zip([100, 100, 50]) {
        assert_eq!(guest.driver.rings[0].take_used(), Some(Used { head, written }));
    }
    guest.driver.rings[0].add(&[BYTE], &[]);
    assert_eq!(gather(&mut guest, &mut chain, 101), Gathered::Never);
    assert_eq!(guest.fault(), Some(Fault::Misordered));
}

#[test]
fn chains_are_put_back_and_completed_in_any_order() {
    let mut guest = Guest::started(0, 4);
    let heads = [1, 2].map(|size| guest.driver.rings[0].add(&[Span::new(0, size)], &[]));
    let [mut first, mut second] = [(); 2].map(|()| guest.pop().unwrap());
    guest.queue().put_back(&mut second);
    second = guest.pop().unwrap();
    assert_eq!(second.readable(), 2);
    guest.complete(&mut second, 0);
    guest.complete(&mut first, 0);
    guest.complete(&mut first, 0);
    guest.flush();
    let used = [(); 3].map(|()| guest.driver.rings[0].take_used().map(|used| used.head));
    assert_eq!(used, [Some(heads[1]), Some(heads[0]), None]);
}

#[test]
fn a_chain_from_before_a_reset_is_not_given_back() {
    let mut guest = Guest::started(0, 4);
    guest.driver.rings[0].add(&[BYTE], &[]);
    let mut chain = guest.pop().unwrap();
    guest.driver.start(&mut guest.function, 0, 4);
    assert!(!guest.queue().holds(&chain));
    guest.complete(&mut chain, 0);
    assert!(guest.flush().is_empty() && guest.driver.rings[0].take_used().is_none());
}

#[test]
fn a_busy_device_is_not_notified_and_a_sleeping_one_is() {
    for features in [0, feature::EVENT_IDX] {
        let mut guest = Guest::started(features, 8);
        let mut kicks = 0;
        // Enough for the indices to wrap.
        for _ in 0..660 {
            for _ in 0..100 {
                guest.driver.rings[0].add(&[BYTE], &[]);
                kicks += u32::from(guest.driver.rings[0].needs_kick());
                let mut chain = guest.pop().unwrap();
                guest.complete(&mut chain, 0);
                assert_eq!(guest.flush(), [Driver::msi(1)]);
                guest.driver.rings[0].take_used().unwrap();
            }
            assert!(guest.pop().is_none() && !guest.listen());
        }
        assert_eq!(kicks, 660);
    }
}

#[test]
fn a_chain_that_comes_just_before_the_sleep_is_noticed() {
    for features in [0, feature::EVENT_IDX] {
        let mut guest = Guest::started(features, 8);
        guest.round_trip();
        guest.driver.rings[0].needs_kick();
        assert!(guest.pop().is_none());
        guest.driver.rings[0].add(&[BYTE], &[]);
        assert!(!guest.driver.rings[0].needs_kick());
        assert!(guest.listen() && guest.pop().is_some());
    }
}

#[test]
fn the_driver_chooses_when_it_is_interrupted() {
    for (features, after, expected) in [
        (feature::EVENT_IDX, Some(2), [0, 0, 1, 0]),
        (feature::EVENT_IDX, None, [0; 4]),
        (0, Some(0), [1; 4]),
        (0, None, [0; 4]),
    ] {
        let mut guest = Guest::started(features, 8);
        guest.driver.rings[0].interrupt_after(after);
        let interrupts = [(); 4].map(|()| {
            guest.round_trip();
            guest.flush().len()
        });
        assert_eq!(interrupts, expected);
    }
}

#[test]
fn a_budget_ends_a_turn() {
    let (mut guest, mut chain) = (Guest::started(0, 256), Chain::default());
    for _ in 0..100 {
        guest.driver.rings[0].add(&[BYTE], &[BYTE]);
    }
    let (queue, mut budget) = (guest.function.transport.queue(0).unwrap(), Budget::new(40));
    let mut taken = 0;
    while queue.pop(&guest.memory, &mut chain, &mut budget) {
        budget.spend_bytes(2 * Budget::BYTES_PER_UNIT);
        taken += 1;
    }
    assert_eq!((taken, budget.is_spent()), (10, true));
}

#[test]
fn each_bad_chain_stops_the_device_until_it_is_reset() {
    const NEXT: u16 = Ring::NEXT;
    const INDIRECT: u16 = Ring::INDIRECT;
    let table = |size| Span::new(0x1000, size);
    let (hole, wrapping) = (Span::new(RAM.end() - 1, 2), Span::new(u64::MAX, 2));
    type Table<'a> = &'a [(Span, u16, u16)];
    let long: Vec<_> = (1..=MAX_SEGMENTS + 1).map(|next| (BYTE, NEXT, next)).collect();
    let huge: Vec<_> = (1..=1024).map(|next| (RAM, NEXT * u16::from(next < 1024), next)).collect();
    let cases: &[(Table, Table, Fault)] = &[
        (&[(BYTE, NEXT, 0)], &[], Fault::LongChain),
        (&[(BYTE, NEXT, 1), (Span::new(0, 0), NEXT, 1)], &[], Fault::LongChain),
        (&[(BYTE, NEXT, 8)], &[], Fault::NoDescriptor(8)),
        (&[(hole, 0, 0)], &[], Fault::Outside(hole)),
        (&[(wrapping, 0, 0)], &[], Fault::Outside(wrapping)),
        (&[(BYTE, NEXT | Ring::WRITE, 1), (BYTE, 0, 0)], &[], Fault::Misordered),
        (&[(table(0), INDIRECT, 0)], &[], Fault::BadIndirect),
        (&[(table(17), INDIRECT, 0)], &[], Fault::BadIndirect),
        (&[(table(16), INDIRECT | NEXT, 0)], &[], Fault::BadIndirect),
        (&[(table(16), INDIRECT, 0)], &[(table(16), INDIRECT, 0)], Fault::BadIndirect),
        (&[(table(16), INDIRECT, 0)], &[(BYTE, NEXT, 1)], Fault::NoDescriptor(1)),
        (&[(table(32), INDIRECT, 0)], &[(BYTE, NEXT, 0)], Fault::LongChain),
        (&[(table(BLOCK), INDIRECT, 0)], &long, Fault::LongChain),
        (&[(table(BLOCK), INDIRECT, 0)], &huge, Fault::LongChain),
    ];
    let mut guest = Guest::probed();
    for &(direct, indirect, fault) in cases {
        guest.driver.start(&mut guest.function, feature::COMMON, 8);
        let ring = &mut guest.driver.rings[0];
        for (start, descriptors) in [(ring.descriptors, direct), (table(0).start, indirect)] {
            for (index, &(span, flags, next)) in (0..).zip(descriptors) {
                ring.describe(start, index, span, flags, next);
            }
        }
        ring.offer(0);
        assert!(guest.pop().is_none());
        assert_eq!(guest.flush(), [Driver::msi(0)]);
        assert_eq!(guest.fault(), Some(fault));
        assert!(guest.function.transport.queue(1).is_none());
    }
    guest.driver.start(&mut guest.function, 0, 8);
    guest.round_trip();
    guest.driver.add_indirect(0, &[BYTE], &[]);
    assert!(guest.pop().is_none());
    assert_eq!(guest.fault(), Some(Fault::BadIndirect), "it was not negotiated");
}

#[test]
fn a_wild_index_stops_the_device() {
    for index in [0, 10, 0x8000, 0xffff] {
        let mut guest = Guest::started(0, 8);
        guest.round_trip();
        guest.memory.store(guest.driver.rings[0].available + 2, index).unwrap();
        assert!(guest.pop().is_none());
        assert_eq!(guest.fault(), Some(Fault::WildIndex(index)));
    }
}
