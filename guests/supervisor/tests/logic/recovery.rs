//! A call that is refused, or a crash of the supervisor, at each point of each operation.

use crate::changes::*;
use crate::faulty::{Fault, Fuse};
use crate::rig::*;
use cloison_abi::channel::State;
use cloison_abi::status::StopReason;
use cloison_abi::{CpuId, GateId};
use cloison_plan::Opening;
use cloison_protocol::{Ending, GateState, Reply, Request};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const CRASHES: [Fault; 2] = [Fault::CrashBefore, Fault::CrashAfter];
const ALL: [Fault; 3] = [Fault::Refusal, Fault::CrashBefore, Fault::CrashAfter];
/// Long enough for a call to be aborted.
const MOMENT: Duration = Duration::from_secs(3);
/// Long enough for an unused upload to go.
const WHILE: Duration = Duration::from_secs(61);

/// Has `act` meet each fault at one in `stride` of its calls, on a rig from `prepare`. `check` gets that rig when
/// all has calmed down, and the fault.
fn sweep(
    (faults, stride): (&[Fault], usize),
    prepare: impl Fn() -> Rig,
    act: impl Fn(&mut Rig),
    check: impl Fn(&mut Rig, Fault),
) {
    for (first, &fault) in faults.iter().enumerate() {
        for calls in (first * stride / faults.len()..).step_by(stride) {
            let mut rig = prepare();
            rig.machine().fuse = Some(Fuse(fault, calls));
            act(&mut rig);
            rig.pass(MOMENT);
            if rig.machine().fuse.is_some() {
                assert!(calls > 3, "it has made next to no calls");
                break;
            }
            let checked = catch_unwind(AssertUnwindSafe(|| {
                rig.pass(MOMENT);
                rig.hello(2);
                check(&mut rig, fault);
                // What the journal has then is true as well.
                rig.pass(WHILE);
                let picture = rig.picture();
                rig.crash();
                rig.hello(3);
                assert_eq!(rig.picture(), picture);
            }));
            assert!(checked.is_ok(), "{fault:?} after {calls} calls");
        }
    }
}

fn without_b() -> Rig {
    let mut rig = roomy(&with_gates());
    rig.complete(destroy("b"));
    rig
}

fn uploaded() -> Rig {
    let mut rig = without_b();
    rig.upload(&foreign_kernel());
    rig
}

pub fn complete() -> Rig {
    let mut rig = uploaded();
    rig.complete(create(&addition()));
    rig
}

fn ending(rig: &Rig) -> Option<&Ending> {
    rig.replies.values().find_map(|reply| match reply {
        Ok(Reply::Outcome(outcome)) => Some(&outcome.ending),
        _ => None,
    })
}

fn a_creation_is_all_or_nothing(stride: usize) {
    let (before, after, request) =
        (without_b().picture(), complete().picture(), create(&addition()));
    sweep(
        (&ALL, stride),
        uploaded,
        |rig| _ = rig.send(request.clone()),
        |rig, fault| {
            let is_done = rig.list().len() == 4;
            if fault == Fault::Refusal {
                assert_eq!(ending(rig) == Some(&Ending::Completed), is_done);
            }
            if !is_done {
                rig.pass(WHILE);
                assert_eq!(rig.picture(), before);
                rig.upload(&foreign_kernel());
                rig.complete(request.clone());
            }
            assert_eq!(rig.picture(), after);
            assert_eq!(["a", "c"].map(|name| rig.guest(name).starts.len()), [1, 1]);
        },
    );
}

fn a_destruction_is_finished_and_frees_all(stride: usize) {
    // `n` is left as the last user of gates, channels and an upload.
    let prepare = || {
        let mut rig = complete();
        ["a", "b", "c"].into_iter().for_each(|name| rig.complete(destroy(name)));
        rig
    };
    let mut empty = prepare();
    empty.complete(destroy("n"));
    let empty = empty.picture();
    sweep(
        (&ALL, stride),
        prepare,
        |rig| _ = rig.send(destroy("n")),
        |rig, _| assert_eq!(rig.picture(), empty),
    );
}

fn the_destruction_of_a_guest_that_is_stuck_in_a_gate_is_finished(stride: usize) {
    let prepare = || {
        let rig = roomy(&with_gates());
        rig.machine().calls.insert(CpuId(2), GateId(0));
        rig
    };
    sweep(
        (&CRASHES, stride),
        prepare,
        |rig| _ = rig.send(destroy("a")),
        |rig, _| {
            let Ok(Reply::Gates(gates)) = rig.call(Request::Gates { partition: "c".into() }) else {
                panic!()
            };
            assert_eq!((rig.list().len(), &gates[0].state), (2, &GateState::Poisoned("a".into())));
        },
    );
}

fn a_restart_is_finished_once(stride: usize) {
    let whole = complete().picture();
    let acts: [fn(&mut Rig); 2] =
        [|rig| _ = rig.send(restart("n")), |rig| rig.stop("n", StopReason::Reset)];
    for act in acts {
        sweep((&CRASHES, stride), complete, act, |rig, _| {
            assert_eq!(rig.picture(), whole);
            // The crash may have come before the request was read.
            let starts = rig.guest("n").starts.len();
            assert!(starts <= 2 && rig.list()[3].restarts as usize == starts - 1);
        });
    }
}

fn an_upload_leaves_nothing(stride: usize) {
    let before = without_b().picture();
    let act =
        |rig: &mut Rig| pieces(&foreign_kernel()).into_iter().for_each(|piece| _ = rig.send(piece));
    sweep((&ALL, stride), without_b, act, |rig, _| {
        rig.pass(WHILE);
        assert_eq!(rig.picture(), before);
    });
}

fn a_boot_begins_again(stride: usize) {
    let booted = roomy(&with_gates()).picture();
    let prepare = || Rig::new(bundle(&with_gates()), roomy_machine());
    sweep((&CRASHES, stride), prepare, |_| {}, |rig, _| assert_eq!(rig.picture(), booted));
}

fn a_recovery_begins_again_and_disturbs_nobody(stride: usize) {
    let whole = complete().picture();
    sweep((&CRASHES, stride), complete, Rig::crash, |rig, _| {
        assert_eq!(rig.picture(), whole);
        assert!(["a", "b", "c", "n"].iter().all(|name| rig.guest(name).starts.len() == 1));
    });
}

fn an_on_demand_channel_follows_its_ends(stride: usize) {
    let mut system = system();
    system.channels[0].open = Opening::OnDemand;
    let set = |rig: &mut Rig, slots: [u64; 2]| {
        ["a", "b"]
            .into_iter()
            .zip(slots)
            .for_each(|(name, it)| rig.guest(name).status.open_slots = it);
        rig.machine().event = true;
    };
    for (from, to) in [([0, 0], [1, 1]), ([1, 1], [1, 0]), ([1, 1], [0, 0])] {
        let prepare = || {
            let mut rig = roomy(&system);
            set(&mut rig, from);
            rig.settle();
            rig.machine().channels.values_mut().for_each(|channel| channel.scribble(1));
            rig
        };
        sweep(
            (&CRASHES, stride),
            prepare,
            |rig| set(rig, to),
            |rig, _| {
                let open = ["a", "b"].map(|name| {
                    u64::from(rig.entry(name, "wire").unwrap().state == State::Open as u8)
                });
                assert_eq!(open, to);
                let machine = rig.machine();
                // The first is the agent's.
                let channel = machine.channels.values().nth(1);
                let found = channel.map(|it| (it.ends.len() as u64, it.byte(0) == 0xee));
                assert_eq!(found, (to[0] == 1).then_some((to[0] + to[1], from[0] == 1)));
            },
        );
    }
}

/// Each is a quick test at some of the calls, and a slow one at all of them.
macro_rules! sweeps {
    ($($name:ident: $stride:literal,)*) => {$(
        mod $name {
            #[test]
            fn at_some_calls() {
                super::$name($stride);
            }

            #[test]
            #[ignore = "slow"]
            fn at_every_call() {
                super::$name(1);
            }
        }
    )*};
}

sweeps! {
    a_creation_is_all_or_nothing: 23,
    a_destruction_is_finished_and_frees_all: 7,
    the_destruction_of_a_guest_that_is_stuck_in_a_gate_is_finished: 7,
    a_restart_is_finished_once: 11,
    an_upload_leaves_nothing: 7,
    a_boot_begins_again: 23,
    a_recovery_begins_again_and_disturbs_nobody: 41,
    an_on_demand_channel_follows_its_ends: 7,
}
