//! Spares a statement the wait for the kernel to take its workers' memory apart, which takes milliseconds.

use pgrx::pg_sys::{self, BgwHandleStatus};

const POLL_MICROS: i64 = 20;
const MOST_POLLS: usize = 100;

/// Waits until the workers that have finished are gone as far as any session can tell: they hold no lock, have reported
/// their statistics and have let go of their files. PostgreSQL is then made to forget them, and waits only for any others.
///
/// # Safety
/// The context is live, and is about to be destroyed.
pub unsafe fn dismiss_workers(context: *mut pg_sys::ParallelContext) {
    // SAFETY: by the caller's promise. A worker that has no error queue has reported its success.
    unsafe {
        if (*context).worker.is_null() {
            return;
        }
        let workers = std::slice::from_raw_parts_mut((*context).worker, (*context).nworkers_launched as usize);
        // Their slots stay taken until they exit. So may those of the last statement, and the next one wants its own.
        let slots = pg_sys::max_parallel_workers.min(pg_sys::max_worker_processes - 1);
        let most_wanted = pg_sys::max_parallel_workers_per_gather.max(pg_sys::max_parallel_maintenance_workers);
        if workers.len() as i32 + 2 * most_wanted > slots {
            return;
        }
        for worker in workers.iter_mut().filter(|worker| worker.error_mqh.is_null() && !worker.bgwhandle.is_null()) {
            let mut pid = 0;
            if pg_sys::GetBackgroundWorkerPid(worker.bgwhandle, &raw mut pid) != BgwHandleStatus::BGWH_STARTED {
                continue;
            }
            let mut all =
                (0..(*pg_sys::ProcGlobal).allProcCount as usize).map(|at| (*pg_sys::ProcGlobal).allProcs.add(at));
            // Leaving our lock group is the last that a worker does to anything of ours.
            let is_member = |process: *mut pg_sys::PGPROC| {
                (&raw const (*process).pid).read_volatile() == pid
                    && (&raw const (*process).lockGroupLeader).read_volatile() == pg_sys::MyProc
            };
            let process = all.find(|&process| is_member(process));
            for _ in 0..MOST_POLLS {
                if !process.is_some_and(is_member) {
                    pg_sys::pfree(std::mem::take(&mut worker.bgwhandle).cast());
                    break;
                }
                pg_sys::pg_usleep(POLL_MICROS);
            }
        }
    }
}
