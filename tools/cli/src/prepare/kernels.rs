//! Tries each partition's kernel with the loader, as the supervisor will again.

use cloison_loader::{Boot, Error as LoadError, Kernel};
use cloison_plan::{Error, ImageId, Size, Subject, System};

/// Returns whether each `wanted` partition runs Linux, and adds to `errors` what cannot be loaded.
/// `images` has `None` for one that was not read.
pub fn check(
    system: &System,
    wanted: impl Fn(usize) -> bool,
    images: &[Option<Vec<u8>>],
    errors: &mut Vec<Error>,
) -> Vec<bool> {
    let image = |id: ImageId| images[id.0].as_deref();
    let mut is_linux = vec![false; system.partitions.len()];
    for (index, partition) in system.partitions.iter().enumerate().filter(|it| wanted(it.0)) {
        let Some(kernel) = image(partition.kernel) else { continue };
        let (name, base) = (&partition.name, partition.base_memory());
        let boot = Boot::new(kernel, base)
            .initrd(partition.initrd.and_then(image))
            .cmdline(partition.cmdline.as_deref());
        match boot.check() {
            Ok(_) => is_linux[index] = Kernel::parse(kernel).is_ok_and(|it| it.is_linux()),
            Err(LoadError::TooLittleMemory { needed, .. }) if partition.min_memory.is_some() => {
                let (base, needed) = (Size(base), Size(needed));
                errors.push(Error::new(
                    Subject::MinMemory(index),
                    format!(
                        "Cannot load {name}: it boots in its min_memory of {base}, and its images \
                         need {needed}"
                    ),
                    format!("Raise min_memory to {needed}, plus what the guest needs to run"),
                ));
            }
            Err(error) => errors.push(error.in_partition(index, name)),
        }
    }
    is_linux
}
