//! Uses its disk, its network, its vsock and its folder, by the rules or against them. It takes a deed
//! from each console line, and answers in angle brackets.
#![no_std]
#![no_main]

extern crate alloc;

mod function;
mod requests;

use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};
use cloison_guest::time::{self, Duration};
use cloison_guest::{console, entry, println, resize};
use cloison_virtio::Span;
use cloison_virtio::driver::Ring;
use function::Function;
use requests::Kind;

entry!(main);

fn main() {
    let mut all = Vec::from_iter(Kind::ALL.map(Function::find));
    let (mut line, mut is_flooding) = (String::new(), false);
    resize::follow(|_| {});
    println!("<ready>");
    loop {
        for function in &mut all {
            function.tend();
            if is_flooding {
                function.flood();
            }
        }
        match console::try_read() {
            Some(b'\r' | b'\n') => {
                let words = Vec::from_iter(line.split_whitespace());
                is_flooding = words == ["flood"] || is_flooding && words != ["calm"];
                if !words.is_empty() {
                    println!("<{}>", perform(&mut all, &words));
                }
                line.clear();
            }
            Some(byte) => line.push(byte.into()),
            None if is_flooding => {}
            None => time::sleep(Duration::from_millis(2)),
        }
    }
}

/// The kinds of the functions that `test` holds for.
fn those(all: &mut [Function], mut test: impl FnMut(&mut Function) -> bool) -> String {
    let found = all.iter_mut().filter_map(|it| test(it).then_some(it.kind.name()));
    Vec::from_iter(found).join(" ")
}

fn number(word: &str) -> u32 {
    word.parse().expect("a number is needed")
}

fn perform(all: &mut [Function], words: &[&str]) -> String {
    let position = |name| Kind::ALL.iter().position(|it| it.name() == name).expect("no such kind");
    match *words {
        ["stopped"] => those(all, |it| it.has_stopped()),
        ["start"] => those(all, |it| it.has_stopped() && it.start()),
        ["work", count] => those(all, |it| (0..number(count)).all(|_| it.request(0))),
        ["flood" | "calm"] => "ok".into(),
        // Those that have had this many of the flood's requests served.
        ["flooded", count] => those(all, |it| it.served >= number(count)),
        ["call", token] => those(all, |it| it.kind.has_peers() && it.request(number(token))),
        ["heard", token] => those(all, |it| it.heard == number(token)),
        ["read"] => all[position("disk")].read_sector(),
        ["write", text] => all[position("disk")].write_sector(text).to_string(),
        ["write-from", gib] => {
            let data = Span::new(u64::from(number(gib)) << 30, 512);
            all[position("disk")].write_from(data).to_string()
        }
        [abuse, kind] => {
            all[position(kind)].abuse(|ring, buffer| {
                let table = ring.descriptors;
                match abuse {
                    "loop" => {
                        ring.describe(table, 0, buffer, Ring::NEXT, 1);
                        ring.describe(table, 1, buffer, Ring::NEXT, 0);
                    }
                    // In the supervisor's own addresses, its journal is there.
                    "outside" => ring.describe(table, 0, Span::new(1 << 32, 512), 0, 0),
                    "link" => ring.describe(table, 0, buffer, Ring::NEXT, u16::MAX),
                    _ => panic!("no such deed"),
                }
                ring.offer(0);
            });
            those(all, |it| it.has_stopped())
        }
        _ => format!("no such deed: {words:?}"),
    }
}
