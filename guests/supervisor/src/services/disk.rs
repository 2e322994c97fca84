//! The back end of a disk.

use super::{Functions, Means};
use crate::Hypervisor;
use alloc::string::String;
use cloison_plan::services::Disk;

pub(super) fn open(_: &mut impl Hypervisor, _: &Disk, _: Means) -> Result<Functions, String> {
    Err("This supervisor serves no disk. Remove it from the config.".into())
}
