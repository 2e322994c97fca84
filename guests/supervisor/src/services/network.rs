//! The back end of a network.

use super::{Functions, Means};
use crate::Hypervisor;
use alloc::string::String;
use cloison_plan::services::Port;

pub(super) fn open(_: &mut impl Hypervisor, _: &Port, _: Means) -> Result<Functions, String> {
    Err("This supervisor serves no network. Remove it from the config.".into())
}
