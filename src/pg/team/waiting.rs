//! Two ways for a team to wait, which need no count of its members.
//!
//! Neither can deadlock as long as no process returns a row to its parent while others may be waiting for it: that
//! row could block on a full queue, or be the last that the parent asks for. A member's error cancels the whole
//! query, which wakes the others.

use std::sync::atomic::{AtomicU32, Ordering};

use pgrx::pg_sys;

use super::{Shareable, Team};

const OVER: u32 = 1 << 31;

/// Work that is over when all who entered have left, such as draining a partial plan.
#[repr(transparent)]
pub struct Stage(AtomicU32);

// SAFETY: it is an atomic integer.
unsafe impl Shareable for Stage {}

impl Stage {
    /// False if the stage is over, and so there is nothing left to do in it.
    pub fn enter(&self) -> bool {
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, |inside| (inside != OVER).then(|| inside + 1)).is_ok()
    }

    /// True for the last to leave, who sees all that the others did inside.
    pub fn leave(&self, team: &Team) -> bool {
        let leave = |inside| Some(if inside == 1 { OVER } else { inside - 1 });
        let last = self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, leave) == Ok(1);
        if last {
            team.wake_all();
        }
        last
    }

    /// Waits until the stage is over.
    pub fn wait(&self, team: &Team) {
        team.wait_until(|| self.0.load(Ordering::Acquire) == OVER);
    }
}

/// A known number of tasks, each done by whoever claims it first.
#[repr(C)]
pub struct Tasks {
    claimed: AtomicU32,
    done: AtomicU32,
}

// SAFETY: it consists of atomic integers.
unsafe impl Shareable for Tasks {}

impl Tasks {
    /// A task that nobody else has. For tasks whose end nobody waits for.
    pub fn claim(&self, count: usize) -> Option<usize> {
        let next = |claimed| ((claimed as usize) < count).then(|| claimed + 1);
        self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).ok().map(|task| task as usize)
    }

    /// Does tasks until none is left, then waits for those that others are doing.
    pub fn run(&self, team: &Team, count: usize, mut task: impl FnMut(usize)) {
        while let Some(claimed) = self.claim(count) {
            crate::pg::check_for_interrupts();
            task(claimed);
            if self.done.fetch_add(1, Ordering::AcqRel) as usize + 1 == count {
                team.wake_all();
            }
        }
        team.wait_until(|| self.done.load(Ordering::Acquire) as usize == count);
    }
}

impl Team {
    fn wake_all(&self) {
        if let Some(shared) = self.shared() {
            // SAFETY: the header is mapped and its condition variable initialized.
            unsafe { pg_sys::ConditionVariableBroadcast(&raw mut (*shared.header).changed) }
        }
    }

    fn wait_until(&self, condition: impl Fn() -> bool) {
        if condition() {
            return;
        }
        let shared = self.shared().expect("a team of one has nobody to wait for");
        // SAFETY: the header is mapped. The first sleep only joins the wait list, so no wake-up is missed.
        unsafe {
            while !condition() {
                pg_sys::ConditionVariableSleep(&raw mut (*shared.header).changed, pg_sys::PG_WAIT_EXTENSION);
            }
            pg_sys::ConditionVariableCancelSleep();
        }
    }
}
