//! This program and its libraries, for the initramfs of a partition that manages.

use crate::failure::{Context, Result};
use cloison_host::cpio::Archive;
use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs, path::Path};

/// An archive that has it as `/bin/cloison`.
pub fn archive() -> Result<Vec<u8>> {
    let program = env::current_exe().cannot("find this program")?;
    // The dynamic linker lists the libraries in place of running it. A static one prints its version.
    let listing =
        Command::new(&program).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listing = listing.cannot("list this program's libraries")?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);

    let (mut archive, mut folders) = (Archive::new(), BTreeSet::new());
    for (source, target) in
        libraries.map(|path| (path, path)).chain([(&*program, Path::new("/bin/cloison"))])
    {
        let name = |path: &Path| path.to_string_lossy().trim_start_matches('/').to_owned();
        let above: Vec<_> =
            target.ancestors().skip(1).map(name).filter(|it| !it.is_empty()).collect();
        for folder in above.into_iter().rev().filter(|folder| folders.insert(folder.clone())) {
            archive.folder(&folder)?;
        }
        let contents = fs::read(source).cannot(format_args!("read {}", source.display()))?;
        archive.file(&name(target), 0o755, &contents)?;
    }
    Ok(archive.finish())
}
