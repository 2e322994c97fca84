//! The partition's CPUs, and starting them.
//!
//! CPUs start one at a time, since they share the trampoline and the two statics that hand over a
//! stack and a task.

use crate::apic::{self, Ipi};
use crate::time::{Duration, Instant};
use crate::{boot, heap, info, interrupts, start_info};
use alloc::boxed::Box;
use alloc::vec::Vec;
use cloison_abi::{ApicId, PAGE_SIZE};
use core::alloc::Layout;
use core::sync::atomic::{AtomicUsize, Ordering::Release};
use core::{hint, ptr};
use spin::mutex::SpinMutex;

/// The page that holds the trampoline, which the loader leaves free.
const TRAMPOLINE_PAGE: u8 = 0x9e;
const STACK: Layout = Layout::new::<[u128; (128 << 10) / size_of::<u128>()]>();
const SIPI_INTERVAL: Duration = Duration::from_millis(10);
/// Ten seconds' worth, because the host of a virtual machine may be slow to run the other CPU.
const SIPI_TRIES: u32 = 1000;

type Task = Box<dyn FnOnce() + Send>;

/// The top of the starting CPU's stack. `boot.s` reads it.
pub(crate) static NEXT_STACK: AtomicUsize = AtomicUsize::new(0);
static NEXT_TASK: SpinMutex<Option<Task>> = SpinMutex::new(None);
/// Its lock is held for the whole of a start.
static STACKS: SpinMutex<Vec<Stack>> = SpinMutex::new(Vec::new());

/// A stack, which is never freed, and the last CPU to have had it.
struct Stack {
    top: usize,
    cpu: ApicId,
    running: bool,
}

/// Why a CPU was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// It is not in [`present`].
    #[error("the CPU does not belong to this partition")]
    Foreign,
    /// It is the first CPU, or has been started before.
    #[error("the CPU has been started already")]
    Running,
    /// The heap has no room for its stack.
    #[error("no memory is left for the CPU's stack; give the partition more")]
    OutOfMemory,
    /// It did not come up.
    #[error("the CPU did not answer its startup IPI")]
    TimedOut,
}

/// The CPUs with which the partition started. The first one runs `main`.
pub fn all() -> &'static [ApicId] {
    &info().apic_ids[..info().cpu_count.into()]
}

/// The CPUs that the partition has now.
pub fn present() -> Vec<ApicId> {
    start_info::present_cpus().collect()
}

/// The CPU that calls this.
#[inline]
pub fn current() -> ApicId {
    apic::id()
}

/// Has another CPU run `task`, with interrupts off, and returns once it is up. When the task ends,
/// that CPU goes on to [`idle`]. It is never given back: see [`resize`](crate::resize) for CPUs that are.
pub fn start(cpu: ApicId, task: impl FnOnce() + Send + 'static) -> Result<(), StartError> {
    let task = Box::new(task);
    interrupts::without(|| launch(cpu, task))
}

/// Handles interrupts for ever.
pub fn idle() -> ! {
    loop {
        interrupts::wait();
    }
}

/// Whether it is the first CPU, or has been started and not forgotten.
pub(crate) fn is_running(cpu: ApicId) -> bool {
    cpu == all()[0] || STACKS.lock().iter().any(|stack| stack.cpu == cpu && stack.running)
}

/// Lets a CPU be started again. Its stack is kept for the next start if `unwound`. Otherwise it may
/// hold values that are still borrowed, and is never used again. Interrupts must be off.
pub(crate) fn forget(cpu: ApicId, unwound: bool) {
    STACKS.lock().retain_mut(|stack| {
        stack.running &= stack.cpu != cpu;
        stack.cpu != cpu || unwound
    });
}

/// The position of a stack that `cpu` may have.
fn find_stack(stacks: &mut Vec<Stack>, cpu: ApicId) -> Option<usize> {
    // A CPU that has been given back may still take a step on its stack, until it has really gone.
    let is_spare = |stack: &Stack| !stack.running && !is_present(stack.cpu);
    let own = stacks.iter().position(|stack| stack.cpu == cpu);
    own.or_else(|| stacks.iter().position(is_spare)).or_else(|| {
        // `boot.s` takes a stack pointer of 32 bits.
        let bottom = heap::allocate_base(STACK)?.as_ptr().expose_provenance();
        stacks.push(Stack { top: bottom + STACK.size(), cpu, running: false });
        Some(stacks.len() - 1)
    })
}

fn is_present(cpu: ApicId) -> bool {
    start_info::present_cpus().any(|present| present == cpu)
}

fn launch(cpu: ApicId, task: Task) -> Result<(), StartError> {
    let mut stacks = STACKS.lock();
    if !is_present(cpu) {
        return Err(StartError::Foreign);
    }
    if cpu == all()[0] || stacks.iter().any(|stack| stack.cpu == cpu && stack.running) {
        return Err(StartError::Running);
    }
    let index = find_stack(&mut stacks, cpu).ok_or(StartError::OutOfMemory)?;
    let stack = &mut stacks[index];
    stack.cpu = cpu;
    bring_up(cpu, stack.top, task)?;
    stack.running = true;
    Ok(())
}

fn bring_up(cpu: ApicId, stack_top: usize, task: Task) -> Result<(), StartError> {
    NEXT_STACK.store(stack_top, Release);
    *NEXT_TASK.lock() = Some(task);
    let code = boot::trampoline();
    let page = (u64::from(TRAMPOLINE_PAGE) * PAGE_SIZE) as *mut u8;
    // SAFETY: the page is RAM that only this module uses, and no CPU runs in it now.
    unsafe { ptr::copy_nonoverlapping(code.as_ptr(), page, code.len()) };

    apic::send(cpu, Ipi::Init);
    for _ in 0..SIPI_TRIES {
        apic::send(cpu, Ipi::Startup { page: TRAMPOLINE_PAGE });
        let retry = Instant::now() + SIPI_INTERVAL;
        while Instant::now() < retry {
            if NEXT_TASK.lock().is_none() {
                return Ok(());
            }
            hint::spin_loop();
        }
        if !is_present(cpu) {
            break;
        }
    }
    if NEXT_TASK.lock().take().is_none() {
        return Ok(());
    }
    // Parked again, so that it cannot come up late on the next CPU's stack.
    apic::send(cpu, Ipi::Init);
    Err(StartError::TimedOut)
}

pub(crate) fn run_task() -> ! {
    let task = NEXT_TASK.lock().take();
    if let Some(task) = task {
        task();
    }
    idle()
}
