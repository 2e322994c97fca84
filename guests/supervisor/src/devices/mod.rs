//! The machine's real devices: finding out about them, listing them, and handing them over.

mod catalog;
mod fitting;
mod handover;
mod routing;
mod survey;
mod virtio;

pub(crate) use catalog::Catalog;
pub(crate) use fitting::Fitting;
pub(crate) use handover::{Equipment, Resets};
pub(crate) use survey::{examine, survey_for};
