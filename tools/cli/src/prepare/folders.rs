//! Folders of the host, which the machine's owner serves.

use crate::failure::{Failure, Result};
use cloison_config::Config;
use cloison_plan::services::{Key, Section};
use cloison_plan::{Error, Subject, System};
use cloison_protocol::MAX_FOLDER_PAGES;
use cloison_share::Shares;

/// Opens each that the config names, or adds to `errors`.
pub fn open(config: &Config, errors: &mut Vec<Error>) -> Shares {
    let mut shares = Shares::default();
    for (index, folder) in config.system.services.folders.iter().enumerate() {
        let Some(path) = folder.path.as_ref().map(|path| config.resolve(path)) else { continue };
        if let Err(error) = shares.add(&folder.name, &path, folder.read_only, MAX_FOLDER_PAGES) {
            errors.push(Error::new(
                Subject::Service(Section::Folder, index, Key::Source),
                format!("Cannot share {} as folder {}: {error}", path.display(), folder.name),
                "Name a folder that exists, relative to the config",
            ));
        }
    }
    // `create` can add 32 served devices.
    let hosted = config.system.services.folders.iter().filter(|it| it.path.is_some());
    shares.divide_among(hosted.map(|it| it.between.len()).sum::<usize>() + 32);
    shares
}

/// Fails if a system that is for a real machine has any.
pub fn refuse_host_folders(system: &System) -> Result<()> {
    system.services.folders.iter().find(|folder| folder.path.is_some()).map_or(Ok(()), |folder| {
        Err(Failure::usage(format_args!(
            "Folder {} is a folder of the host, which only `cloison run` can serve. Remove its \
             `path`, to have it in the supervisor's memory.",
            folder.name
        )))
    })
}
