//! Guests that ask for what they may not have.

use crate::*;
use cloison_fuse::client::request;
use cloison_fuse::{Errno, wire::*};
use proptest::prelude::*;

#[test]
fn a_guest_can_name_only_what_it_was_given() {
    let mut a = Guest::new(1 << 20);
    let mut b = a.neighbour(TERMS);
    let (node, fh) = a.create(ROOT, "file", 0o600).unwrap();
    assert_eq!(b.stat(node).err(), Some(Errno::STALE));
    assert_eq!(b.read(fh, 0, 1), Err(Errno::BADF));
    b.forget(node, 1);
    b.forget(ROOT, 1);
    for name in ["", ".", "..", "a/b"] {
        assert_eq!(b.lookup(ROOT, name), Err(Errno::INVAL), "{name}");
    }
    assert_eq!(b.mkdir(ROOT, &"n".repeat(256)), Err(Errno::NAMETOOLONG));
    assert_eq!(a.lookup(node, "below"), Err(Errno::NOTDIR));
    a.call(opcode::DESTROY, ROOT, &[]).unwrap();
    assert_eq!(a.stat(ROOT).err(), Some(Errno::NOTCONN));
}

#[test]
fn a_guest_at_its_limits_leaves_the_others_theirs() {
    let mut modest = Guest::new(1 << 20);
    let mut greedy = modest.neighbour(Terms { max_open: 3, ..TERMS });
    modest.put(ROOT, "other", b"text");
    let nodes = ["a", "b", "c"].map(|name| greedy.create(ROOT, name, 0o644).unwrap().0);
    assert_eq!(greedy.mkdir(ROOT, "d"), Err(Errno::NFILE));
    assert_eq!(greedy.lookup(ROOT, "other"), Err(Errno::NFILE));
    assert_eq!(greedy.open(nodes[0], 0), Err(Errno::NFILE));
    assert_eq!(greedy.lookup(ROOT, "a"), Ok(nodes[0]));
    assert_eq!(modest.names(ROOT).unwrap(), ["a", "b", "c", "other"]);
    greedy.mount().unwrap();
    assert_eq!(greedy.get(ROOT, "other"), b"text");
}

#[test]
fn a_read_only_guest_changes_nothing() {
    let mut writer = Guest::new(1 << 20);
    let mut reader = writer.neighbour(Terms { read_only: true, ..TERMS });
    writer.put(ROOT, "file", b"text");
    let (node, before) = (reader.lookup(ROOT, "file").unwrap(), writer.memory.borrow().clone());
    assert_eq!(reader.open(node, O_RDWR), Err(Errno::ROFS));
    for opcode in [4, 6, 8, 9, 10, 11, 12, 13, 16, 35, 45] {
        assert_eq!(reader.call(opcode, ROOT, &[b"file\0"]), Err(Errno::ROFS), "{opcode}");
    }
    assert!(*writer.memory.borrow() == before);
    assert_eq!(reader.get(ROOT, "file"), b"text");
}

/// Mostly the opcodes, nodes, handles and names that exist.
fn requests() -> impl Strategy<Value = Vec<u8>> {
    let word =
        prop_oneof![6 => 0..6u64, 1 => Just(0o100644), 1 => Just(u64::MAX), 1 => any::<u64>()];
    let words = prop::sample::select(vec![0, 1, 2, 5, 11usize])
        .prop_flat_map(move |count| prop::collection::vec(word.clone(), count));
    let opcodes = (1..50u32).prop_filter("it stays mounted", |opcode| ![26, 38].contains(opcode));
    (opcodes, 1..6u64, words, "([a-c]\0){0,2}").prop_map(|(opcode, node, words, names)| {
        request(opcode, Node(node), &[words.as_bytes(), names.as_bytes()])
    })
}

fn remove_all(guest: &mut Guest, directory: Node) {
    for name in guest.names(directory).unwrap() {
        let node = guest.lookup(directory, &name).unwrap();
        if guest.unlink(directory, &name) == Err(Errno::ISDIR) {
            remove_all(guest, node);
            guest.rmdir(directory, &name).unwrap();
        }
        guest.forget(node, 1);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]
    #[test]
    fn no_requests_panic_or_leak(requests in prop::collection::vec(requests(), 600)) {
        let mut hostile = Guest::new(1 << 20);
        let mut other = hostile.neighbour(TERMS);
        let empty = other.room();
        let directory = hostile.mkdir(ROOT, "a").unwrap();
        hostile.mkdir(directory, "b").unwrap();
        hostile.create(ROOT, "c", 0o644).unwrap();
        for request in requests {
            prop_assert!(hostile.exchange(&request).len() <= Terms::max_message(TERMS.max_pages));
            hostile.exchange(&request[..request.len() - 1]);
        }
        hostile.stop();
        remove_all(&mut other, ROOT);
        prop_assert_eq!((other.room(), other.stat(ROOT).unwrap().nlink), (empty, 2));
    }
}
