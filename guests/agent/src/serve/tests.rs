//! Plays the supervisor to a server that runs real commands.

use super::*;
use cloison_linux::loopback::{Loopback, pair};
use cloison_protocol::Stream;
use std::time::{Duration, Instant};
use std::{fs, thread};

const JOB: JobId = JobId(1);

struct Supervisor(Channel<Loopback>);

#[derive(Debug, PartialEq)]
struct Outcome {
    stdout: String,
    stderr: String,
    end: ExecEnd,
}

impl Supervisor {
    fn new() -> Self {
        let (near, mut far) = pair(32 << 10);
        thread::spawn(move || serve(&mut far));
        let mut supervisor = Self(near);
        assert_eq!(supervisor.next(), FromAgent::Hello { version: VERSION });
        supervisor
    }

    fn tell(&mut self, request: &ToAgent) {
        self.0.send(&request.encode().unwrap(), None).unwrap();
    }

    fn exec(&mut self, job: JobId, argv: &[&str], credit: u32) {
        self.tell(&ToAgent::Exec {
            job,
            argv: argv.iter().map(|&word| word.into()).collect(),
            credit,
        });
    }

    fn next(&mut self) -> FromAgent {
        let deadline = Instant::now() + Duration::from_secs(60);
        FromAgent::decode(&self.0.receive(Some(deadline)).unwrap()).unwrap()
    }

    fn output(&mut self) -> String {
        let FromAgent::Output { data, .. } = self.next() else { panic!("expected output") };
        String::from_utf8(data).unwrap()
    }

    /// Fails if another job speaks meanwhile.
    fn finish(&mut self, expected: JobId) -> Outcome {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        loop {
            match self.next() {
                FromAgent::Output { job, stream, data } if job == expected => {
                    let text = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                    text.push_str(str::from_utf8(&data).unwrap());
                }
                FromAgent::Ended { job, end } if job == expected => {
                    return Outcome { stdout, stderr, end };
                }
                other => panic!("unexpected {other:?}"),
            }
        }
    }
}

fn run(argv: &[&str]) -> Outcome {
    let mut supervisor = Supervisor::new();
    supervisor.exec(JOB, argv, u32::MAX);
    supervisor.finish(JOB)
}

#[test]
fn both_streams_and_the_status_come_back() {
    let expected =
        Outcome { stdout: "out\n".into(), stderr: "err\n".into(), end: ExecEnd::Exited(3) };
    assert_eq!(run(&["sh", "-c", "cat; echo out; echo err >&2; exit 3"]), expected);
    assert_eq!(run(&["sh", "-c", "kill -TERM $$"]).end, ExecEnd::Signalled(15));
}

#[test]
fn output_far_larger_than_the_ring_arrives_whole() {
    let expected: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(run(&["seq", "200000"]).stdout == expected);
}

#[test]
fn a_command_that_cannot_start_gets_a_shells_status() {
    for (program, expected) in [("no-such-program", 127), ("/dev/null", 126)] {
        let ExecEnd::NotStarted { status, message } = run(&[program]).end else { panic!("it ran") };
        assert_eq!(status, expected);
        assert!(message.contains(program), "{message}");
    }
}

#[test]
fn a_job_without_credit_waits_and_holds_up_no_other() {
    let mut supervisor = Supervisor::new();
    supervisor.exec(JOB, &["echo", "abcdef"], 4);
    assert_eq!(supervisor.output(), "abcd");
    supervisor.0.send(&[0xff; 3], None).unwrap();
    supervisor.exec(JobId(2), &["true"], 0);
    assert_eq!(supervisor.finish(JobId(2)).end, ExecEnd::Exited(0));
    supervisor.tell(&ToAgent::Credit { job: JOB, bytes: 3 });
    assert_eq!(supervisor.finish(JOB).stdout, "ef\n");
}

#[test]
fn a_child_left_in_the_background_does_not_hold_the_job() {
    // The child prints until the job's end closes its pipe.
    let outcome = run(&["sh", "-c", "(while echo >&2; do sleep 0.1; done) & echo done"]);
    assert_eq!((outcome.stdout.as_str(), outcome.end), ("done\n", ExecEnd::Exited(0)));
}

#[test]
fn cancelling_kills_the_children_too() {
    let mut supervisor = Supervisor::new();
    supervisor.exec(JOB, &["sh", "-c", "sleep 120 & echo $!; wait"], 100);
    let stat = format!("/proc/{}/stat", supervisor.output().trim());
    supervisor.tell(&ToAgent::Cancel { job: JOB });
    assert_eq!(supervisor.finish(JOB).end, ExecEnd::Signalled(9));

    let deadline = Instant::now() + Duration::from_secs(60);
    while fs::read_to_string(&stat).is_ok_and(|fields| !fields.contains(") Z ")) {
        assert!(Instant::now() < deadline, "the child lives on");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_new_supervisor_hears_nothing_of_the_old_jobs_and_may_reuse_their_ids() {
    let mut supervisor = Supervisor::new();
    supervisor.exec(JOB, &["sh", "-c", "echo $$; exec sleep 120"], 100);
    let process = format!("/proc/{}", supervisor.output().trim());
    supervisor.tell(&ToAgent::Reset);
    assert_eq!(supervisor.next(), FromAgent::Hello { version: VERSION });
    supervisor.exec(JOB, &["sh", "-c", &format!("while [ -e {process} ]; do sleep 0.01; done")], 0);
    assert_eq!(supervisor.finish(JOB).end, ExecEnd::Exited(0));
}
