//! The back end of a folder.

use super::{Functions, Means};
use alloc::string::String;
use cloison_plan::services::Folder;

pub(super) fn open(_: &Folder, _: Means) -> Result<Functions, String> {
    Err("This supervisor serves no folder. Remove it from the config.".into())
}
