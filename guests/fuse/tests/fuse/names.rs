//! Directories, links and renames.

use crate::*;
use cloison_fuse::Errno;
use cloison_fuse::wire::{RENAME_EXCHANGE, RENAME_NOREPLACE, opcode};

#[test]
fn links_are_counted() {
    let mut guest = Guest::new(1 << 20);
    let directory = guest.mkdir(ROOT, "directory").unwrap();
    guest.put(ROOT, "file", b"text");
    let file = guest.lookup(ROOT, "file").unwrap();
    assert_eq!(guest.link(file, directory, "alias"), Ok(file));
    assert_eq!(guest.link(file, directory, "alias"), Err(Errno::EXIST));
    assert_eq!(guest.link(directory, ROOT, "loop"), Err(Errno::PERM));
    assert_eq!([ROOT, directory, file].map(|node| guest.stat(node).unwrap().nlink), [3, 2, 2]);
    assert_eq!(guest.rmdir(ROOT, "directory"), Err(Errno::NOTEMPTY));
    assert_eq!(guest.unlink(ROOT, "directory"), Err(Errno::ISDIR));
    assert_eq!(guest.rmdir(ROOT, "file"), Err(Errno::NOTDIR));
    guest.unlink(ROOT, "file").unwrap();
    assert_eq!(guest.get(directory, "alias"), b"text");
    guest.unlink(directory, "alias").unwrap();
    guest.rmdir(ROOT, "directory").unwrap();
    assert_eq!([ROOT, directory, file].map(|node| guest.stat(node).unwrap().nlink), [2, 0, 0]);
    assert_eq!(guest.mkdir(directory, "late"), Err(Errno::NOENT));

    let link = guest.symlink(ROOT, "link", "../any/where").unwrap();
    assert_eq!(guest.call(opcode::READLINK, link, &[]).unwrap(), b"../any/where");
}

#[test]
fn a_rename_replaces_exchanges_or_refuses_and_makes_no_loop() {
    let mut guest = Guest::new(1 << 20);
    let outer = guest.mkdir(ROOT, "outer").unwrap();
    let inner = guest.mkdir(outer, "inner").unwrap();
    guest.put(ROOT, "a", b"first");
    guest.put(inner, "b", b"second");
    for (from, to, flags, error) in [
        ((ROOT, "outer"), (inner, "x"), 0, Errno::INVAL),
        ((inner, "b"), (ROOT, "outer"), RENAME_EXCHANGE, Errno::INVAL),
        ((outer, "inner"), (ROOT, "outer"), 0, Errno::NOTEMPTY),
        ((outer, "inner"), (ROOT, "a"), 0, Errno::NOTDIR),
        ((ROOT, "a"), (outer, "inner"), 0, Errno::ISDIR),
        ((ROOT, "a"), (inner, "b"), RENAME_NOREPLACE, Errno::EXIST),
        ((ROOT, "a"), (inner, "c"), RENAME_EXCHANGE, Errno::NOENT),
    ] {
        assert_eq!(guest.rename(from, to, flags), Err(error), "{from:?} to {to:?}");
    }
    guest.rename((ROOT, "a"), (outer, "inner"), RENAME_EXCHANGE).unwrap();
    assert_eq!([ROOT, outer].map(|node| guest.stat(node).unwrap().nlink), [4, 2]);
    guest.rename((ROOT, "outer"), (inner, "outer"), 0).unwrap();
    guest.rename((outer, "inner"), (inner, "b"), 0).unwrap();
    assert_eq!(guest.get(inner, "b"), b"first");
    assert_eq!(guest.names(ROOT).unwrap(), ["a"]);
    assert_eq!(guest.names(inner).unwrap(), ["b", "outer"]);
}

#[test]
fn a_listing_has_each_lasting_name_once_while_another_guest_changes_the_rest() {
    let mut reader = Guest::new(16 << 20);
    let mut writer = reader.neighbour(TERMS);
    for n in 0..600 {
        writer.put(ROOT, &format!("stays{n:03}"), b"");
        writer.put(ROOT, &format!("goes{n}"), b"");
    }
    let (fh, mut offset, mut seen) = (reader.open_directory(ROOT).unwrap(), 0, Vec::new());
    let mut doomed = 0..600;
    while let names @ [_, ..] = &reader.list(fh, &mut offset).unwrap()[..] {
        seen.extend(names.iter().filter(|name| name.starts_with("stays")).cloned());
        for n in doomed.by_ref().take(10) {
            writer.unlink(ROOT, &format!("goes{n}")).unwrap();
            writer.put(ROOT, &format!("comes{n}"), b"");
        }
    }
    seen.sort();
    assert_eq!(seen, Vec::from_iter((0..600).map(|n| format!("stays{n:03}"))));
    assert!(doomed.is_empty());
    assert_eq!(reader.names(ROOT).unwrap().len(), 1200);
}
