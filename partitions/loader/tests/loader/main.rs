//! Reads layouts back the way a guest would, by the offsets in the specifications.

mod acpi;
mod hotplug;
mod images;
mod properties;
mod protocols;
mod refusals;
mod support;
