//! Runs the DSDT in `acpiexec`, which has Linux's interpreter and keeps regions in its own memory.

use crate::acpi::tables_with;
use cloison_loader::Wire;
use std::fs;
use std::process::{Command, Stdio};

const PRESENT: u32 = 1;
const WANTED_BACK: u32 = 2;

/// Sets `fields`, evaluates `steps` under `\_SB`, and lists the integers and notifications that
/// result. The machine has 256 CPUs, of which the last has APIC id 0xff0.
fn run(fields: &[(&str, u32)], steps: &[&str]) -> Vec<String> {
    let machine: Vec<_> = (0..256).map(|number| number * 16).collect();
    let tables = tables_with(&[1], &machine, &[Wire::Intx { slot: 2, pin: 17 }]);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("dsdt.aml"), &tables["DSDT"]).unwrap();
    let fields = fields.iter().map(|(name, value)| format!("\\_SB.{name} {value}\n"));
    fs::write(folder.path().join("fields"), fields.collect::<String>()).unwrap();
    let steps: Vec<_> = steps.iter().map(|step| format!("evaluate \\_SB.{step}")).collect();
    let output = Command::new("acpiexec")
        .args(["-r", "-di", "-dt", "-fi", "fields", "-b", &steps.join(";"), "dsdt.aml"])
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .output()
        .expect("`cargo xtask setup` installs acpiexec");
    let text = String::from_utf8_lossy(&output.stdout);
    println!("{text}");
    let (_, text) = text.split_once("Evaluating").expect("it evaluates something");
    assert!(!text.contains("AE_") && !text.contains("Warning"));
    text.lines().filter_map(result).collect()
}

fn result(line: &str) -> Option<String> {
    if let Some((_, digits)) = line.split_once("[Integer] = ") {
        return Some(format!("{:x}", u64::from_str_radix(digits.trim(), 16).unwrap()));
    }
    if let Some((_, bytes)) = line.split_once(" 0000: ") {
        return Some(bytes.split("//").next()?.replace(' ', ""));
    }
    let (device, rest) = line.split_once("Notify on [")?.1.split_once(']')?;
    Some(format!("{device} {}", rest.rsplit_once('(')?.1.trim_end_matches(')')))
}

/// The fields of a first request.
fn request(subject: u32) -> [(&'static str, u32); 2] {
    [("GED.SEQN", 1), ("GED.SUBJ", subject)]
}

#[test]
fn an_arriving_cpu_is_announced_once_and_found() {
    let fields = [&request(0x1ff)[..], &[("C0FF.PRES", PRESENT)]].concat();
    assert_eq!(run(&fields, &["GED._EVT 5", "GED._EVT 5"]), ["C0FF Bus Check"]);
    let steps = ["C0FE._STA", "C0FF._STA", "C0FF._MAT", "C0FF._OST 0 0 (00 )", "C0FF.ANSW"];
    assert_eq!(run(&fields, &steps), ["0", "f", "09100000F00F000001000000FF000000", "1"]);
}

#[test]
fn a_cpu_is_hidden_once_ejected_and_released_when_the_ejection_ends() {
    let fields = [&request(0x102)[..], &[("C002.PRES", WANTED_BACK)]].concat();
    assert_eq!(run(&fields, &["GED._EVT 5"]), ["C002 Eject Request"]);
    let steps = [
        ["C002._OST 3 0x84 (00 )", "C002._STA"],
        ["C002._EJ0 1", "C002._STA"],
        ["C002.ANSW", "C002._OST 3 0 (00 )"],
        // A check that was queued behind the ejection changes nothing.
        ["C002._OST 0 0 (00 )", "C002.ANSW"],
    ];
    assert_eq!(run(&fields, steps.as_flattened()), ["f", "0", "0", "3"]);
    assert_eq!(run(&fields, &["C002._OST 3 0x82 (00 )", "C002.ANSW", "C002._STA"]), ["4", "f"]);
}

#[test]
fn an_ejected_cpu_shows_again_when_it_is_offered() {
    let fields = [&request(0x102)[..], &[("C002.PRES", PRESENT)]].concat();
    let mut results = run(&fields, &["C002._EJ0 1", "C002._STA", "GED._EVT 5", "C002._STA"]);
    results.retain(|result| result != "C002 Bus Check");
    assert_eq!(results, ["0", "f"]);
}

#[test]
fn an_arriving_device_brings_its_pin() {
    let fields = [("PCI0.S003.PRES", PRESENT), ("PCI0.S003.PIN", 23)];
    let mut results = run(&[request(0x203), fields].concat(), &["GED._EVT 5", "PCI0._PRT"]);
    let announcement = results.iter().position(|result| result == "S003 Bus Check");
    results.remove(announcement.expect("the slot is notified"));
    let routes: Vec<_> = results.chunks(4).map(|route| route.join(" ")).collect();
    assert_eq!(routes[..4], ["1ffff 0 0 10", "2ffff 0 0 11", "3ffff 0 0 17", "4ffff 0 0 0"]);
    assert_eq!(routes.len(), 31);
}

#[test]
fn a_slot_answers_for_its_device() {
    let fields = [&request(0x21f)[..], &[("PCI0.S031.PRES", WANTED_BACK)]].concat();
    assert_eq!(run(&fields, &["GED._EVT 5"]), ["S031 Eject Request"]);
    let steps = ["_OST 0 0 (00 )", "ANSW", "_EJ0 1", "_OST 3 0 (00 )", "ANSW"];
    let steps = steps.map(|step| format!("PCI0.S031.{step}"));
    assert_eq!(run(&fields, &steps.each_ref().map(String::as_str)), ["1", "3"]);
}
