//! A partition that reaches outside its memory is stopped, and nobody else is.

use crate::scene::{MEMORY, ROGUE_CPU, Scene};
use cloison_abi::BLOCK_SIZE;
use cloison_abi::channel::WINDOW;
use cloison_abi::machine::supervisor::{BUNDLE, LOAD_WINDOW};
use cloison_abi::machine::{INFO_PAGE, LOCAL_APIC};
use cloison_system_tests::Platform;
use serde_json::json;

on_each_platform!(foreign_memory_is_out_of_reach, what_is_not_ram_is_guarded);

/// Where the hypervisor is linked.
const HYPERVISOR: u64 = 16 << 20;
/// The witness's pattern. As the first partition, it has the first block after the supervisor's two.
const WITNESS: u64 = 3 * BLOCK_SIZE + 0x4_0000;

/// Gives each deed to a rogue of its own, which it must stop at the address, for the reason and
/// with the words. `owner` has the machine's own memory there.
fn each_is_stopped(platform: Platform, cases: &[(&str, u64, Option<&str>, &str)]) {
    let names: Vec<_> = (0..cases.len()).map(|index| format!("rogue{index}")).collect();
    let rogues: Vec<_> = names.iter().map(|name| (name.as_str(), 1, "serve")).collect();
    Scene::with_rogues(platform, &rogues, |scene| {
        for ((name, cpu), &(deed, address, owner, words)) in
            names.iter().zip(ROGUE_CPU..).zip(cases)
        {
            let (value, reason, verb) = match deed {
                "write" => (" 0xbad", "bad_write", "wrote to"),
                "execute" => ("", "bad_execute", "tried to execute code at"),
                _ => ("", "bad_read", "read"),
            };
            let rogue = scene.guest(name);
            rogue.expect(&format!("write {} 7", MEMORY - 4), "ok");
            let stop = rogue.is_stopped(&format!("{deed} {address}{value}"), "crashed");
            stop.has(json!({ "reason": reason, "address": address, "cpu": cpu }));
            stop.says(&format!("{name} crashed: it {verb} {address:#x}")).says(words);
            if let Some(owner) = owner {
                stop.has(json!({ "owner": owner })).says(&format!("belongs to {owner}"));
            }
            match deed {
                "execute" => _ = stop.has(json!({ "rip": address })),
                "legacy-read" => _ = stop.has(json!({ "instruction": "mov eax, [edi]" })),
                _ => _ = stop.says("instruction: mov "),
            }
        }
    });
}

fn foreign_memory_is_out_of_reach(platform: Platform) {
    let outside = "outside its memory (2M, from 0 to 0x200000)";
    each_is_stopped(
        platform,
        &[
            ("write", MEMORY, None, outside),
            ("read", WITNESS, Some("partition witness"), outside),
            ("write", WITNESS, Some("partition witness"), outside),
            ("execute", WITNESS, Some("partition witness"), outside),
            ("write", HYPERVISOR, Some("the hypervisor"), outside),
            ("legacy-read", HYPERVISOR, Some("the hypervisor"), outside),
        ],
    );
}

fn what_is_not_ram_is_guarded(platform: Platform) {
    each_is_stopped(
        platform,
        &[
            ("write", INFO_PAGE.0, None, "read-only page that describes it"),
            ("execute", INFO_PAGE.0, None, "Only its own RAM can be executed"),
            ("write", WINDOW.0, None, "read-only directory"),
            ("write", LOCAL_APIC.0 + 0x300, None, "xAPIC"),
            ("read", BUNDLE.0, None, "outside its memory"),
            ("read", LOAD_WINDOW.0, None, "outside its memory"),
        ],
    );
}
