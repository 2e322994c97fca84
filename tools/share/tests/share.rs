//! A guest in a temporary folder, beside which lies a file that is not for it.

use cloison_fuse::wire::{O_RDWR, O_WRONLY, RENAME_EXCHANGE, SetattrIn, fattr, opcode};
use cloison_fuse::{Errno, Kind, Node, client::Client};
use cloison_share::Shares;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::{fs, path::PathBuf, sync::mpsc};

const ROOT: Node = Node::ROOT;

struct Guest {
    shares: Shares,
    folder: &'static str,
    home: tempfile::TempDir,
}

impl Guest {
    fn new(read_only: bool) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut guest = Self { shares: Shares::default(), folder: "shared", home };
        fs::create_dir(guest.path("")).unwrap();
        fs::write(guest.path("../private"), "private").unwrap();
        guest.shares.add("shared", &guest.path(""), read_only, 8).unwrap();
        guest.mount().unwrap();
        guest
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("shared").join(name)
    }

    fn mode(&self, name: &str) -> u32 {
        fs::symlink_metadata(self.path(name)).unwrap().mode() & 0o7777
    }
}

impl Client for Guest {
    fn exchange(&mut self, request: &[u8]) -> Vec<u8> {
        let (answer, reply) = mpsc::channel();
        self.shares.serve((self.folder, 1), request.into(), move |it| answer.send(it).unwrap());
        reply.recv().unwrap()
    }
}

#[test]
fn each_side_sees_what_the_other_does() {
    let mut guest = Guest::new(false);
    let directory = guest.mkdir(ROOT, "directory").unwrap();
    let (file, fh) = guest.create(directory, "file", 0o666).unwrap();
    guest.write(fh, Some(0), b"from the guest").unwrap();
    assert_eq!(fs::read(guest.path("directory/file")).unwrap(), b"from the guest");
    assert_eq!(guest.mode("directory/file"), 0o666);

    fs::write(guest.path("directory/file"), "host").unwrap();
    fs::rename(guest.path("directory"), guest.path("moved")).unwrap();
    guest.write(fh, None, b" and guest").unwrap();
    assert_eq!(guest.link(file, ROOT, "alias"), Ok(file));
    guest.truncate(file, 8).unwrap();
    let wish = SetattrIn { valid: fattr::MTIME, mtime: 1234, ..SetattrIn::default() };
    assert_eq!(guest.set(file, wish).map(|it| (it.mtime, it.nlink, it.uid)), Ok((1234, 2, 0)));
    guest.rename((ROOT, "alias"), (ROOT, "moved"), RENAME_EXCHANGE).unwrap();
    assert_eq!(fs::read(guest.path("moved")).unwrap(), b"host and");

    guest.unlink(ROOT, "moved").unwrap();
    guest.unlink(directory, "file").unwrap();
    assert_eq!(guest.read(fh, 5, 100).unwrap(), b"and");
    assert_eq!(guest.stat(file).unwrap().nlink, 0);
    guest.rmdir(ROOT, "alias").unwrap();

    let names = Vec::from_iter((0..200).map(|n| format!("{n:03}")));
    names.iter().for_each(|name| fs::write(guest.path(name), "").unwrap());
    assert_eq!(guest.names(ROOT).unwrap(), names);
    assert_ne!(guest.usage().unwrap().blocks, 0);
}

#[test]
fn no_name_link_or_rename_leads_out_of_the_folder() {
    let mut guest = Guest::new(false);
    let private = guest.path("../private");
    let state = || fs::metadata(&private).map(|it| (it.mode(), it.mtime(), it.nlink())).unwrap();
    let before = state();
    for name in ["..", "../private", private.to_str().unwrap()] {
        assert_eq!(guest.lookup(ROOT, name), Err(Errno::INVAL));
        assert_eq!(guest.rename((ROOT, name), (ROOT, "taken"), 0), Err(Errno::INVAL));
    }

    let up = guest.symlink(ROOT, "up", "..").unwrap();
    assert_eq!(guest.lookup(up, "private"), Err(Errno::NOTDIR));
    assert_eq!(guest.create(up, "new", 0o644), Err(Errno::NOTDIR));
    assert_eq!(guest.open_directory(up), Err(Errno::NOTDIR));
    assert_eq!(guest.rename((ROOT, "up"), (up, "out"), 0), Err(Errno::NOTDIR));

    let link = guest.symlink(ROOT, "link", private.to_str().unwrap()).unwrap();
    let target = guest.call(opcode::READLINK, link, &[]).unwrap();
    assert_eq!(target, private.to_str().unwrap().as_bytes());
    assert_eq!(guest.open(link, O_RDWR), Err(Errno::INVAL));
    assert_eq!(guest.truncate(link, 0).err(), Some(Errno::INVAL));
    assert!(guest.chmod(link, 0o777).is_err());
    let wish = SetattrIn { valid: fattr::MTIME, mtime: 1, ..SetattrIn::default() };
    assert_eq!(guest.set(link, wish).unwrap().mtime, 1);
    assert_eq!(guest.link(link, ROOT, "hard"), Ok(link));
    guest.symlink(ROOT, "dangling", "../new").unwrap();
    assert_eq!(guest.create(ROOT, "dangling", 0o644), Err(Errno::EXIST));

    // A directory that the guest holds stays that directory when a link takes its name.
    let directory = guest.mkdir(ROOT, "directory").unwrap();
    guest.rename((ROOT, "directory"), (ROOT, "up"), RENAME_EXCHANGE).unwrap();
    assert_eq!(guest.lookup(directory, "private"), Err(Errno::NOENT));

    assert_eq!((state(), fs::read(&private).unwrap()), (before, b"private".into()));
    assert_eq!(fs::read_dir(guest.home.path()).unwrap().count(), 2);
}

#[test]
fn the_host_gets_no_device_no_set_id_bit_and_no_other_owner() {
    let mut guest = Guest::new(false);
    for kind in [Kind::CharacterDevice, Kind::BlockDevice] {
        assert_eq!(guest.mknod(ROOT, "device", kind.mode() | 0o666), Err(Errno::PERM));
    }
    let fifo = guest.mknod(ROOT, "fifo", Kind::Fifo.mode() | 0o600).unwrap();
    assert_eq!(guest.open(fifo, 0), Err(Errno::INVAL));

    let (file, _) = guest.create(ROOT, "created", 0o6755).unwrap();
    guest.mknod(ROOT, "made", Kind::Regular.mode() | 0o6755).unwrap();
    assert_eq!([guest.mode("created"), guest.mode("made")], [0o755; 2]);
    guest.chmod(file, 0o6700).unwrap();
    assert_eq!(guest.mode("created"), 0o700);

    fs::set_permissions(guest.path("created"), fs::Permissions::from_mode(0o4755)).unwrap();
    assert_eq!(guest.link(file, ROOT, "copy"), Err(Errno::PERM));
    guest.open(file, O_WRONLY).unwrap();
    assert_eq!(guest.mode("created"), 0o755);

    let chown = |uid| SetattrIn { valid: fattr::UID, uid, ..SetattrIn::default() };
    assert_eq!(guest.set(file, chown(1000)).err(), Some(Errno::PERM));
    assert_eq!(guest.set(file, chown(0)).unwrap().uid, 0);
}

#[test]
fn a_read_only_a_closed_and_an_unknown_folder_refuse() {
    let mut guest = Guest::new(true);
    assert_eq!(guest.mkdir(ROOT, "new"), Err(Errno::ROFS));
    guest.shares.close(1);
    assert_eq!(guest.names(ROOT), Err(Errno::NOTCONN));
    guest.shares.close_all();
    guest.folder = "other";
    assert_eq!(guest.mount().err(), Some(Errno::IO));
}
