use crate::*;
use cloison_abi::GuestPhys;

#[test]
fn every_size_and_alignment_is_copied_exactly() {
    let [mut first, mut second] = [(); 2].map(|()| GuestMemory::simulated(2 * BLOCK));
    first.add(RAM);
    second.add(RAM);
    for (size, skew) in (0..300).flat_map(|size| (0..8).map(move |skew| (size, skew))) {
        let (bytes, from) = (pattern(size), Span::new(BLOCK - 64 + skew, size as u64));
        first.write(from.start, &bytes).unwrap();
        second.write(GuestPhys(0), &[0xff; 320]).unwrap();
        first.copy_to(from, &second, GuestPhys(3)).unwrap();
        let mut seen = vec![0; size + 12];
        second.read(GuestPhys(0), &mut seen).unwrap();
        assert_eq!(seen, [&[0xff; 3], &bytes[..], &[0xff; 9]].concat());
    }
}

#[test]
fn holes_and_ends_are_refused_before_anything_moves() {
    let mut memory = GuestMemory::simulated(3 * BLOCK);
    memory.add(Span::new(0, u64::MAX));
    assert_eq!(memory.present(Span::new(0, u64::MAX)), 3 * BLOCK);
    memory.remove(Span::new(BLOCK + 5, 1));
    for (start, size) in [
        (BLOCK - 1, 2),
        (2 * BLOCK - 1, 2),
        (0, 3 * BLOCK),
        (3 * BLOCK - 1, 2),
        (3 * BLOCK, 1),
        (u64::MAX, 1),
        (u64::MAX, 2),
        (2 * BLOCK, u64::MAX),
    ] {
        let span = Span::new(start, size);
        assert_eq!(memory.check(span), Err(Fault::Outside(span)));
    }
    let last = GuestPhys(BLOCK - 1);
    assert!(memory.write(last, &[1, 1]).is_err() && memory.store(last, 0x101).is_err());
    assert!(memory.load(last).is_err() && memory.get::<u16>(last).is_err());
    assert!(memory.copy_to(Span::new(0, 2), &memory, last).is_err());
    assert_eq!(memory.get(last), Ok(0u8));
}

#[test]
fn part_of_a_block_is_not_added() {
    let mut memory = GuestMemory::simulated(3 * BLOCK);
    memory.add(Span::new(1, 3 * BLOCK - 2));
    let present = [0, 1, 2].map(|block| memory.present(Span::new(block * BLOCK, 1)));
    assert_eq!(present, [0, BLOCK, 0]);
}
