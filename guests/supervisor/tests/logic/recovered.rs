//! What clients and agents see of a supervisor that has been started again.

use crate::fake::Machine;
use crate::recovery::complete;
use crate::rig::*;
use cloison_abi::status::StopReason;
use cloison_protocol::agent::{FromAgent, JobId, ToAgent};
use cloison_protocol::{Event, Reply, Request};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{sync::atomic::Ordering::Relaxed, time::Duration};

#[test]
fn it_calls_until_a_hello_and_remembers_stops_names_and_consoles() {
    let mut rig = complete();
    rig.print("a", b"before ");
    rig.stop("c", StopReason::TripleFault);
    rig.settle();
    let questions =
        [Request::List, Request::Why { partition: "c".into() }, Request::Devices { first: 0 }];
    let answers = questions.clone().map(|question| rig.call(question));
    rig.crash();
    rig.events.clear();
    rig.print("a", b"and after");
    rig.pass(Duration::from_millis(2500));
    assert_eq!(rig.events, vec![Event::Recovered { restarts: 1 }; 3]);
    let switchboard = rig.machine().elastic.switchboard;
    assert_eq!(switchboard.stumbles.load(Relaxed), 1);

    rig.events.clear();
    rig.hello(2);
    assert_eq!((&rig.events[0], switchboard.stumbles.load(Relaxed)), (&Event::Booted, 0));
    assert_eq!(["a", "c"].map(|it| rig.transcript(it)), ["<Running>before and after", "<Crashed>"]);
    assert_eq!(questions.map(|question| rig.call(question)), answers);

    rig.crash();
    rig.pass(Duration::from_secs(10));
    assert_eq!(switchboard.stumbles.load(Relaxed), 0);
}

#[test]
fn an_agent_is_told_to_start_afresh_on_the_same_ring() {
    let mut rig = Rig::on(&system(), Machine::new(6, 32));
    let exchange = |rig: &mut Rig, message: Option<FromAgent>| {
        rig.machine()
            .rings
            .get_mut(&0)
            .unwrap()
            .from_agent
            .extend(message.map(|it| it.encode().unwrap()));
        rig.settle();
        let mut machine = rig.machine();
        Vec::from_iter(
            machine
                .rings
                .get_mut(&0)
                .unwrap()
                .to_agent
                .drain(..)
                .filter_map(|it| ToAgent::decode(&it)),
        )
    };
    let (hello, exec) = (
        FromAgent::Hello { version: 2 },
        Request::Exec { partition: "a".into(), argv: vec!["x".into()] },
    );
    rig.hello(1);
    exchange(&mut rig, Some(hello.clone()));
    rig.send(exec.clone());
    rig.settle();
    rig.crash();
    rig.hello(2);
    rig.send(exec);
    assert!(matches!(
        exchange(&mut rig, None)[..],
        [ToAgent::Exec { job: JobId(0), .. }, ToAgent::Reset]
    ));
    assert!(matches!(exchange(&mut rig, Some(hello))[..], [ToAgent::Exec { job: JobId(1..), .. }]));
}

#[test]
#[should_panic(expected = "asked the supervisor to crash")]
fn a_requested_crash_is_a_panic() {
    let mut rig = Rig::up(&system());
    let id = rig.send(Request::CrashSupervisor { steps: 2 });
    let survives = catch_unwind(AssertUnwindSafe(|| [rig.step(), rig.step()])).is_ok();
    assert!(survives && rig.replies[&id] == Ok(Reply::Done));
    rig.step();
}
