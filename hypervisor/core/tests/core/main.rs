//! The hypervisor's logic, run on the host.

mod decode;
mod devices;
mod iommu;
mod logic;
mod memory;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..Config::default()
    }
}
