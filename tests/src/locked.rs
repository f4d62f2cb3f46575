//! Counting a thread's locked instructions, by having the processor trap after each instruction.
//!
//! That finds every lock, whichever crate it is from.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// How many locked instructions were run. Fences are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locked {
    /// Every mutex and read-write lock is taken by one of these.
    pub compare_exchanges: usize,
    /// Such as those that release a lock, count references, or ring a doorbell.
    pub others: usize,
}

const NONE: Locked = Locked { compare_exchanges: 0, others: 0 };

thread_local! {
    static COUNTS: Cell<Locked> = const { Cell::new(NONE) };
}

/// In a role: counts those of `work`, in which each instruction takes microseconds.
pub fn count_locked(work: impl FnOnce()) -> Locked {
    let handler = SigHandler::SigAction(count_next_instruction);
    let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler only reads code, and changes a thread-local that needs no setting up.
    unsafe { sigaction(Signal::SIGTRAP, &action) }.unwrap();
    COUNTS.set(NONE);
    // SAFETY: it sets the trap flag, and leaves the stack as it was.
    unsafe { asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq") };
    work();
    // SAFETY: it clears that flag, and leaves the stack as it was.
    unsafe { asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq") };
    COUNTS.get()
}

extern "C" fn count_next_instruction(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the thread's context.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let mut code = registers[libc::REG_RIP as usize] as *const u8;
    let mut next_byte = || {
        // SAFETY: it is a byte of the next instruction, or the one after, which is code too.
        let byte = unsafe { code.read() };
        code = code.wrapping_add(1);
        byte
    };
    let (mut opcode, mut has_lock) = (next_byte(), false);
    // The prefixes for operand size, lock and REX.
    while matches!(opcode, 0x66 | 0xf0 | 0x40..=0x4f) {
        has_lock |= opcode == 0xf0;
        opcode = next_byte();
    }
    let mut counts = COUNTS.get();
    if has_lock {
        match [opcode, next_byte(), next_byte()] {
            // An `or` on the stack is how the compiler writes a fence.
            [0x83, 0x0c | 0x4c, 0x24] => {}
            [0x0f, 0xb0 | 0xb1 | 0xc7, _] => counts.compare_exchanges += 1,
            _ => counts.others += 1,
        }
    } else if matches!(opcode, 0x86 | 0x87) && next_byte() < 0xc0 {
        // An exchange with memory is locked without the prefix.
        counts.others += 1;
    }
    COUNTS.set(counts);
}
