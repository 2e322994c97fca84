//! How the calling thread shares its CPU. A failure here costs only time.

use rustix::thread::CpuSet;

const HIGHEST_PRIORITY: i32 = -20;

/// Takes the boot CPU, which never leaves, so that the others can run undisturbed.
pub fn stay_prompt_and_out_of_the_way() {
    let mut boot_cpu = CpuSet::new();
    boot_cpu.set(0);
    _ = rustix::thread::sched_setaffinity(None, &boot_cpu);
    _ = rustix::process::setpriority_process(None, HIGHEST_PRIORITY);
}

/// Runs `work`, during which the thread displaces no other when it wakes.
pub fn without_preempting(work: impl FnOnce()) {
    set_policy(libc::SCHED_BATCH);
    work();
    set_policy(libc::SCHED_OTHER);
}

/// It leaves the priority as it is.
#[allow(unsafe_code)]
fn set_policy(policy: libc::c_int) {
    // SAFETY: the parameters are integers, for which zero is valid, and the thread is alive.
    unsafe { libc::pthread_setschedparam(libc::pthread_self(), policy, &std::mem::zeroed()) };
}
