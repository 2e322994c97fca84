//! Sizes the disks that start as a copy of an image.

use cloison_config::Config;
use cloison_plan::services::{Backing, Key, SECTOR, Section};
use cloison_plan::{Error, Size, Subject};

/// How an image in that format starts.
pub const QCOW2: &[u8; 4] = b"QFI\xfb";

/// Gives each such disk that has no size its image's, or adds to `errors`. `images` has `None` for
/// a file that was not read.
pub fn measure(config: &mut Config, images: &[Option<Vec<u8>>], errors: &mut Vec<Error>) {
    for (index, disk) in config.system.services.disks.iter_mut().enumerate() {
        let Backing::Memory { size, image: Some(image) } = &mut disk.backing else { continue };
        let Some(bytes) = &images[image.0] else { continue };
        let (name, needed) = (&disk.name, (bytes.len() as u64).next_multiple_of(SECTOR));
        let mut refuse = |key, cause: String, fix: &str| {
            errors.push(Error::new(Subject::Service(Section::Disk, index, key), cause, fix));
        };
        if bytes.starts_with(QCOW2) {
            let cause = format!("The image of disk {name} is in the qcow2 format, and must be raw");
            refuse(Key::Source, cause, "Convert it with `qemu-img convert -O raw`");
        } else if needed == 0 && *size == 0 {
            let cause = format!("The image of disk {name} is empty");
            refuse(Key::Source, cause, "For an empty disk, give a `size` and no `image`");
        } else if *size == 0 {
            *size = needed;
        } else if *size < needed {
            let (size, needed) = (Size(*size), Size(needed));
            let cause = format!("The size of disk {name} is {size}, and its image takes {needed}");
            refuse(Key::Size, cause, "Raise `size`, or remove it");
        }
    }
}
