//! Disks that are files of the host. Each file becomes a virtio disk of the virtual machine, and the
//! supervisor serves the whole of that as a slice.

use crate::failure::{Failure, Result};
use cloison_abi::device::PciAddress;
use cloison_config::Config;
use cloison_host::Platform;
use cloison_plan::services::{Backing, Key, MAX_DRIVEN, SECTOR, Section};
use cloison_plan::{Device, Error, Selector, Subject, System};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{self, Path, PathBuf};

/// Files take the slots below this one, which is the chipset's. QEMU fills the others from the bottom.
const CHIPSET_SLOT: u16 = 31;
/// The byte of an image that QEMU locks while it may write. It locks others while it only reads.
const WRITERS_LOCK: u64 = 101;

struct DiskFile {
    /// The first disk that it is.
    disk: String,
    /// The device's name. It follows from the file, so that `create` finds it again.
    device: String,
    path: PathBuf,
    file: File,
    size: u64,
    read_only: bool,
}

/// The files that a machine is given.
#[derive(Default)]
pub struct DiskFiles(Vec<DiskFile>);

/// A cause and a fix.
type Problem = (String, String);

impl DiskFiles {
    /// The system as the supervisor gets it. What QEMU needs for that is added to the config.
    pub fn attach(config: &mut Config, errors: &mut Vec<Error>) -> (System, Self) {
        let (mut system, mut files) = (config.system.clone(), Self::default());
        let asked = config.machine.qemu_args.clone();
        let mut slots = (1..CHIPSET_SLOT).rev().filter(|&slot| !names_slot(&asked, slot));
        let (mut devices, mut arguments) = (Vec::new(), Vec::new());
        convert(config, &mut system, errors, |file| {
            match files.0.iter().find(|other| other.device == file.device) {
                Some(other) if other.read_only && file.read_only => return Ok(()),
                Some(other) => {
                    let cause = format!("it is also the file of disk {}", other.disk);
                    return Err((cause, "Give each disk a copy, or make both `read_only`".into()));
                }
                None => {}
            }
            let slot = slots.next().filter(|_| files.0.len() < MAX_DRIVEN).ok_or_else(|| {
                let cause = format!("a machine has room for {MAX_DRIVEN} files at most");
                (cause, "Use fewer, or make some an `image`".into())
            })?;
            let address = PciAddress { segment: 0, requester: slot << 3 };
            devices.push(Device::new(&file.device, Selector::Address(address)));
            arguments.extend(file.qemu_args(slot));
            files.0.push(file);
            Ok(())
        });
        system.devices.append(&mut devices);
        config.machine.qemu_args.append(&mut arguments);
        (system, files)
    }

    /// Points the disks that `create` sends at the files that the machine has, as its `devices`.
    pub fn find(config: &Config, system: &mut System, devices: &[String], errors: &mut Vec<Error>) {
        convert(config, system, errors, |file| {
            let cause = "the machine was started without it".into();
            let fix = "Name it in a [disk] of the config that `cloison run` gets, or use `image`";
            if devices.contains(&file.device) { Ok(()) } else { Err((cause, fix.into())) }
        });
    }

    /// Fails if there are any. `whose` is who cannot reach them.
    pub fn refuse(&self, whose: &str, or_else: &str) -> Result<()> {
        let Some(DiskFile { disk, path, .. }) = self.0.first() else { return Ok(()) };
        Err(Failure::usage(format_args!(
            "Disk {disk} is the file {}, which {whose} cannot reach. Make it a [disk] with `image`, \
             which is a copy in memory, or {or_else}.",
            path.display()
        )))
    }

    /// Fails unless `platform` can have them all now. QEMU's own locks then keep others out.
    pub fn require(&self, platform: Platform) -> Result<()> {
        if platform == Platform::Bochs {
            self.refuse("a machine on Bochs", "use `--on qemu`")?;
        }
        let Some(DiskFile { disk, path, .. }) = self.0.iter().find(|it| it.is_in_use()) else {
            return Ok(());
        };
        Err(Failure::operation(format_args!(
            "Cannot use {} as disk {disk}: another machine is using it. Stop that machine, or give \
             this one a copy.",
            path.display()
        )))
    }
}

/// Makes a slice of each disk of `system` whose file is sound and is `accepted`.
fn convert(
    config: &Config,
    system: &mut System,
    errors: &mut Vec<Error>,
    mut accept: impl FnMut(DiskFile) -> std::result::Result<(), Problem>,
) {
    for disk in &mut system.services.disks {
        let Backing::File { path } = &disk.backing else { continue };
        let path = config.resolve(path);
        let slice = DiskFile::open(&disk.name, &path, disk.read_only).and_then(|file| {
            let (device, size) = (file.device.clone(), Some(file.size));
            accept(file).map(|()| Backing::Slice { device, offset: 0, size })
        });
        match slice {
            Ok(slice) => disk.backing = slice,
            Err((cause, fix)) => {
                let index = config.system.services.disks.iter().position(|it| it.name == disk.name);
                let subject = Subject::Service(Section::Disk, index.unwrap_or(0), Key::Source);
                let cause = format!("Cannot use {} as disk {}: {cause}", path.display(), disk.name);
                errors.push(Error::new(subject, cause, fix));
            }
        }
    }
}

/// Whether the user has put a device in this slot.
fn names_slot(qemu_args: &[String], slot: u16) -> bool {
    let properties = qemu_args.iter().flat_map(|argument| argument.split(','));
    properties
        .filter_map(|property| property.strip_prefix("addr=")?.split('.').next())
        .any(|it| u16::from_str_radix(it.trim_start_matches("0x"), 16) == Ok(slot))
}

impl DiskFile {
    fn open(disk: &str, path: &Path, read_only: bool) -> std::result::Result<Self, Problem> {
        let problem = |cause: &str, fix: &str| (cause.to_owned(), fix.to_owned());
        let unusable = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => problem(
                "there is no such file",
                "Correct the path, which is relative to the config, or make an empty disk with \
                 `truncate -s 1G`",
            ),
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem if !read_only => problem(
                "it cannot be opened for writing",
                "Make it writable, or put it in a [disk] with `read_only = true`",
            ),
            _ => problem(&error.to_string(), "Check the path and the permissions"),
        };
        let found = path.metadata().map_err(unusable)?;
        let size = found.len();
        if !found.is_file() {
            return Err(problem("it is not a regular file", "Name a raw disk image"));
        }
        let file = File::options().read(true).write(!read_only).open(path).map_err(unusable)?;
        let mut magic = [0; 4];
        if file.read_exact_at(&mut magic, 0).is_ok() && magic == *super::disks::QCOW2 {
            let fix = "If no guest has had it, convert it with `qemu-img convert -O raw`. If it was raw, \
                       a guest has written that header, and converting could copy any file of the \
                       host into it: zero its first 4 bytes instead";
            return Err(problem("it is in the qcow2 format, and must be raw", fix));
        } else if size == 0 {
            return Err(problem("it is empty", "Give it a size, as with `truncate -s 1G`"));
        } else if !size.is_multiple_of(SECTOR) {
            let cause = format!("its {size} bytes are not whole sectors of {SECTOR}");
            return Err((
                cause,
                format!("If it is a raw image, pad it with `truncate -s %{SECTOR}`"),
            ));
        }
        let mut identity = DefaultHasher::new();
        (found.dev(), found.ino()).hash(&mut identity);
        let device = format!("file-{:010x}", identity.finish() >> 24);
        let path = path::absolute(path).map_err(unusable)?;
        if path.to_str().is_none() {
            return Err(problem("its path is not UTF-8", "Move it, and the config"));
        }
        Ok(Self { disk: disk.into(), device, path, file, size, read_only })
    }

    fn is_in_use(&self) -> bool {
        let mut wanted = Flock::from(FlockType::WriteLock);
        if self.read_only {
            (wanted.start, wanted.length) = (WRITERS_LOCK, 1);
        }
        fcntl_getlk(&self.file, &wanted).is_ok_and(|lock| lock.is_some())
    }

    /// Errors go to the guest, as QEMU would otherwise pause the whole machine when the host is full.
    fn qemu_args(&self, slot: u16) -> [String; 4] {
        let (id, path) = (&self.device, self.path.to_string_lossy().replace(',', ",,"));
        let read_only = if self.read_only { "on" } else { "off" };
        [
            "-blockdev".into(),
            format!("driver=file,node-name={id},filename={path},read-only={read_only}"),
            "-device".into(),
            format!(
                "virtio-blk-pci,drive={id},addr={slot:#x},num-queues=1,werror=report,rerror=report,\
                 disable-legacy=on,iommu_platform=on"
            ),
        ]
    }
}
