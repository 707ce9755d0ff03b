//! How a conversion keeps out of the way of the table's users.

use std::panic::resume_unwind;
use std::time::Duration;

use pgrx::pg_sys::Oid;

use crate::pg::check_for_interrupts;
use crate::pg::convert::locks::{Refusal, Strength, lock_within};
use crate::pg::storage::relation::Relation;

const FIRST_TIMEOUT: Duration = Duration::from_millis(100);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the transactions that were in the way get to end, before the next try.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many, DDL has to wait, or a table that gets it all the time would never be converted.
const COURTEOUS_RESTARTS: u32 = 3;

/// Unwinds out of a conversion's transaction, with the reason, so that its locks are released.
pub struct StartOver(pub &'static str);

pub fn start_over(why: &'static str) -> ! {
    resume_unwind(Box::new(StartOver(why)))
}

/// Work that needs a strong lock.
pub trait Waiting {
    /// Does what can be done without the lock.
    fn get_ready(&mut self) {}

    /// Whether the work can be done now, and quickly. It only reads.
    fn is_ready(&mut self) -> bool {
        true
    }
}

impl Waiting for () {}

#[derive(Clone, Copy)]
pub struct Manners {
    gives_way: bool,
}

impl Manners {
    pub fn after(restarts: u32) -> Self {
        Self { gives_way: restarts < COURTEOUS_RESTARTS }
    }

    /// DDL that waited for the conversion to end would hold up all of the table's users until then.
    pub fn give_way(self, table: Relation) {
        if self.gives_way && table.has_blocking_waiter() {
            start_over("to let another command alter or lock it");
        }
    }

    /// Tries until it has the locks and the work is ready. Others queue behind it for one timeout at most.
    pub fn lock(self, table: Relation, relations: &[Oid], strength: Strength, work: &mut impl Waiting) {
        let (mut timeout, mut has_told) = (FIRST_TIMEOUT, false);
        loop {
            self.give_way(table);
            work.get_ready();
            let outcome = match work.is_ready() {
                true => lock_within(timeout, relations, strength, || work.is_ready()),
                false => Err(Refusal::Unwanted),
            };
            match outcome {
                Ok(()) => return,
                Err(Refusal::Deadlock) => start_over("to let a transaction finish that waits for the conversion"),
                Err(Refusal::Unwanted) => std::thread::sleep(FIRST_TIMEOUT),
                Err(Refusal::TimedOut) => {
                    if self.outlast_users(table) {
                        // If transactions that outlast the timeout overlap, only a longer one will do.
                        std::thread::sleep(timeout);
                        timeout = timeout.mul_f32(1.25).min(LONGEST_TIMEOUT);
                    } else if !std::mem::replace(&mut has_told, true) {
                        pgrx::notice!("waiting for the transactions that use \"{}\" to end", table.name());
                    }
                }
            }
            check_for_interrupts();
        }
    }

    fn outlast_users(self, table: Relation) -> bool {
        table.outlast_users_while(|waited| {
            self.give_way(table);
            waited < PATIENCE
        })
    }
}
