//! Sharing work among connections.

use std::thread;

use anyhow::Result;
use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::Connection;

/// The first failure among threads that work together. The others stop once they see it.
#[derive(Default)]
pub struct Failure(Mutex<Option<anyhow::Error>>);

impl Failure {
    pub fn record(&self, result: Result<()>) {
        if let Err(error) = result {
            self.0.lock().get_or_insert(error);
        }
    }

    pub fn happened(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn into_result(self) -> Result<()> {
        self.0.into_inner().map_or(Ok(()), Err)
    }
}

/// Up to `jobs` connections: the caller's own, and more that are opened once there is work for them.
pub struct Crew<'a> {
    pub own: &'a mut Connection,
    pub connect: &'a (dyn Fn() -> Result<Connection> + Sync),
    pub jobs: usize,
}

impl Crew<'_> {
    /// Does the tasks until there are no more or something fails.
    pub fn share<T: Send>(
        &mut self,
        tasks: Receiver<T>,
        failure: &Failure,
        work: impl Fn(&mut Connection, T) -> Result<()> + Sync,
    ) {
        let next = || tasks.recv().ok().filter(|_| !failure.happened());
        let work_from = |first: T, connection: &mut Connection| {
            std::iter::once(first).chain(std::iter::from_fn(next)).try_for_each(|task| work(connection, task))
        };
        let Some(first) = next() else { return };
        thread::scope(|scope| {
            for _ in 1..self.jobs {
                scope.spawn(|| {
                    let Some(first) = next() else { return };
                    failure.record((self.connect)().and_then(|mut connection| work_from(first, &mut connection)));
                });
            }
            let result = work_from(first, self.own);
            let failed = result.is_err();
            failure.record(result);
            // The others may be waiting for this connection's locks.
            if failed && self.jobs > 1 {
                self.own.abandon_transaction();
            }
        });
    }

    pub fn share_all<T: Send>(
        &mut self,
        tasks: impl IntoIterator<Item = T>,
        work: impl Fn(&mut Connection, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        for task in tasks {
            sender.send(task).expect("the receiver is alive");
        }
        drop(sender);
        let failure = Failure::default();
        self.share(receiver, &failure, work);
        failure.into_result()
    }
}
