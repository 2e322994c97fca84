//! The supervisor against a fake hypervisor and a client that speaks the real protocol.

mod boot;
mod console;
mod devices;
mod exec;
mod fake;
mod fake_annex;
mod fake_devices;
mod fake_elastic;
mod fake_sharing;
mod faulty;
mod gates;
mod life;
mod on_demand;
mod rig;
mod routing;
