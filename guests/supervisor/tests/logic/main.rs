//! The supervisor against a fake hypervisor and a client that speaks the real protocol.

mod boot;
mod changes;
mod console;
mod create;
mod devices;
mod exec;
mod fake;
mod fake_annex;
mod fake_devices;
mod fake_elastic;
mod fake_ledger;
mod fake_sharing;
mod faulty;
mod gates;
mod life;
mod model;
mod on_demand;
mod players;
mod recovered;
mod recovery;
mod resize;
mod resize_devices;
mod rig;
mod routing;
mod watchdog;
mod world;
