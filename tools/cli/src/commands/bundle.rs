//! `cloison bundle`: writes the two files that a Multiboot2 loader needs.

use crate::failure::{Context, Result};
use crate::prepare::{Prepared, refuse_host_folders};
use crate::{embedded, output};
use std::{fs, path::Path};

const HYPERVISOR: &str = "cloison.elf";
const BUNDLE: &str = "cloison.bundle";

pub fn bundle(file: &Path, folder: &Path) -> Result<()> {
    let prepared = Prepared::from_file(file)?;
    refuse_host_folders(&prepared.system)?;
    prepared.disk_files.refuse("a bundle", "with `device`, which is a slice of a real disk")?;
    fs::create_dir_all(folder).cannot(format_args!("make {}", folder.display()))?;
    for (name, bytes) in [(HYPERVISOR, embedded::HYPERVISOR), (BUNDLE, &prepared.bundle)] {
        let path = folder.join(name);
        fs::write(&path, bytes).cannot(format_args!("write {}", path.display()))?;
        output::write(format!("{}\n", path.display()))?;
    }
    output::note(format_args!(
        "Copy both to /boot, and give GRUB this entry:
menuentry \"Cloison\" {{
    multiboot2 /boot/{HYPERVISOR}
    module2 /boot/{BUNDLE}
}}"
    ));
    Ok(())
}
