//! What files hold, and the room that it takes.

use crate::*;
use cloison_fuse::{Errno, wire::*};
use proptest::prelude::*;
use std::collections::BTreeMap;

#[test]
fn two_guests_append_to_one_file_and_lose_nothing() {
    let mut a = Guest::new(1 << 20);
    let mut b = a.neighbour(TERMS);
    let (_, first) = a.create(ROOT, "log", 0o644).unwrap();
    let second = b.lookup(ROOT, "log").and_then(|node| b.open(node, O_WRONLY)).unwrap();
    a.write(first, None, b"one ").unwrap();
    b.write(second, None, b"two ").unwrap();
    a.write(first, None, b"three").unwrap();
    assert_eq!(b.get(ROOT, "log"), b"one two three");
    assert_eq!(b.read(second, 0, 4), Err(Errno::BADF));
}

#[test]
fn an_unlinked_file_lasts_until_its_last_user_stops() {
    let mut a = Guest::new(1 << 20);
    let (mut b, empty) = (a.neighbour(TERMS), a.room());
    a.put(ROOT, "doomed", &[7; 100_000]);
    let node = b.lookup(ROOT, "doomed").unwrap();
    let fh = b.open(node, 0).unwrap();
    b.forget(node, u64::MAX);
    a.unlink(ROOT, "doomed").unwrap();
    a.put(ROOT, "other", &[9; 100_000]);
    a.unlink(ROOT, "other").unwrap();
    assert_eq!(b.read(fh, 0, 1 << 17).unwrap(), [7; 100_000]);
    assert_eq!(b.stat(node).unwrap().nlink, 0);
    assert_eq!(b.link(node, ROOT, "back"), Err(Errno::NOENT));
    assert_ne!(a.room(), empty);
    b.stop();
    assert_eq!(a.room(), empty);
}

#[test]
fn a_full_volume_refuses_more_and_works_again_when_there_is_room() {
    let mut guest = Guest::new(1 << 20);
    let (node, fh) = guest.create(ROOT, "big", 0o644).unwrap();
    let written: usize = std::iter::from_fn(|| guest.write(fh, None, &[1; 50_000]).ok()).sum();
    assert!((930 << 10..1 << 20).contains(&written), "{written}");
    assert_eq!(guest.write(fh, None, &[1]), Err(Errno::NOSPC));
    assert_eq!(guest.symlink(ROOT, "link", "big"), Err(Errno::NOSPC));
    assert_eq!(guest.stat(node).unwrap().size, written as u64);

    let made = (0..).take_while(|n| guest.mkdir(ROOT, &format!("d{n}")).is_ok()).count();
    assert_eq!((made, guest.room()), (126, (0, 0)));
    guest.rename((ROOT, "big"), (ROOT, "large"), 0).unwrap();
    guest.truncate(node, 0).unwrap();
    assert_eq!(guest.write(fh, Some(1 << 40), b"far"), Ok(3));
    assert_eq!(guest.read(fh, (1 << 40) - 2, 9).unwrap(), b"\0\0far");
    assert_eq!(guest.write(fh, Some(u64::MAX), b"x"), Err(Errno::FBIG));
    assert_eq!(guest.truncate(node, 1 << 63).err(), Some(Errno::FBIG));
}

#[test]
fn modes_owners_and_times_are_kept_and_a_write_drops_set_id_bits() {
    let mut guest = Guest::new(1 << 20);
    let (node, fh) = guest.create(ROOT, "file", 0o644).unwrap();
    let valid = fattr::MODE | fattr::UID | fattr::GID | fattr::MTIME;
    let wish = SetattrIn { valid, mode: 0o46755, uid: 5, gid: 6, mtime: -9, ..Default::default() };
    let Attr { mode, uid, gid, mtime, ctime, .. } = guest.set(node, wish).unwrap();
    assert_eq!((mode, uid, gid, mtime, ctime), (0o106755, 5, 6, -9, 1_800_000_000));
    let wish = TransferIn { fh, size: 1, transfer_flags: WRITE_KILL_SUIDGID, ..Default::default() };
    guest.call(opcode::WRITE, node, &[wish.as_bytes(), b"x"]).unwrap();
    let Attr { mode, mtime, .. } = guest.stat(node).unwrap();
    assert_eq!((mode, mtime), (0o100755, 1_800_000_000));
}

#[test]
fn files_outlive_a_crash_unless_it_comes_in_the_middle_of_a_request() {
    let mut old = Guest::new(1 << 20);
    old.put(ROOT, "kept", b"contents");
    let room = old.room();
    let (_, fh) = old.create(ROOT, "orphan", 0o600).unwrap();
    old.write(fh, None, b"lost").unwrap();
    old.unlink(ROOT, "orphan").unwrap();

    let mut new = old.neighbour(TERMS);
    new.with(|_, mut volume| volume.recover());
    assert_eq!((new.get(ROOT, "kept"), new.room()), (b"contents".into(), room));
    new.with(|_, volume| std::mem::forget(volume));
    assert_eq!(new.names(ROOT).unwrap(), [""; 0]);
}

/// Near the start of each of a file's trees, and of their branches.
fn offsets() -> impl Strategy<Value = u64> {
    let pages = [2, 9, 1033, 2057, 1_049_609, 1_050_633, 2_098_185u64];
    (prop::sample::select(pages.to_vec()), 0..16384u64).prop_map(|(at, by)| (at - 2) * 4096 + by)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]
    #[test]
    fn a_sparse_file_matches_a_model(
        steps in prop::collection::vec((offsets(), prop::option::weighted(0.7, 1..6000usize)), 1..30)
    ) {
        let mut guest = Guest::new(1 << 20);
        let (node, fh) = guest.create(ROOT, "file", 0o644).unwrap();
        let (mut model, mut size, empty) = (BTreeMap::new(), 0, guest.room().0);
        for (value, &(offset, count)) in (1u8..).zip(&steps) {
            if let Some(count) = count {
                prop_assert_eq!(guest.write(fh, Some(offset), &vec![value; count]), Ok(count));
                model.extend((offset..).take(count).map(|at| (at, value)));
                size = size.max(offset + count as u64);
            } else {
                guest.truncate(node, offset).unwrap();
                model.split_off(&offset);
                size = offset;
            }
            let Attr { size: actual, blocks, .. } = guest.stat(node).unwrap();
            prop_assert_eq!((actual, blocks / 8), (size, empty - guest.room().0));
        }
        for (offset, _) in steps {
            let start = offset.saturating_sub(100);
            let expected = (start..size).take(6200).map(|at| model.get(&at).copied().unwrap_or(0));
            prop_assert!(guest.read(fh, start, 6200).unwrap().into_iter().eq(expected));
        }
        // Every page can be had again.
        guest.truncate(node, 0).unwrap();
        while guest.write(fh, None, &[0; 1 << 16]).is_ok() {}
        prop_assert_eq!(guest.stat(node).unwrap().size, (empty - 1) * 4096);
    }
}
