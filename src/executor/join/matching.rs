//! Runs a probe side through a table, then returns the build rows that nothing matched.

use ao_vector::join::{Condition, JoinSpec, Prober, Table};
use ao_vector::{BATCH_ROWS, Batch};

use crate::pg::team::{Block, Stage, Team};

/// Which probe rows have matched, when the same rows go through several tables in the same order.
#[derive(Default)]
pub(super) struct Passes {
    matched: Vec<u64>,
    next_row: usize,
    is_last: bool,
}

impl Passes {
    pub(super) fn start(&mut self, is_last: bool) {
        (self.next_row, self.is_last) = (0, is_last);
    }

    /// Merges the flags of the batch at hand with those of earlier passes, both ways.
    fn merge(&mut self, flags: &mut [bool]) {
        if self.is_last && self.matched.is_empty() {
            return;
        }
        self.matched.resize(self.matched.len().max((self.next_row + flags.len()).div_ceil(64)), 0);
        for (row, flag) in (self.next_row..).zip(flags.iter_mut()) {
            self.matched[row / 64] |= u64::from(*flag) << (row % 64);
            *flag = self.matched[row / 64] >> (row % 64) & 1 != 0;
        }
    }
}

enum Phase {
    NextBatch,
    Probing(Prober),
    /// At this build row.
    Unmatched(usize),
    Done,
}

pub(super) struct Matching {
    phase: Phase,
    /// Lets the last process to finish probing know that it is the last, with no waiting.
    probers: Option<(Team, Block<Stage>)>,
}

impl Matching {
    /// `sharers` are the processes that probe the same table, if others do.
    pub(super) fn new(sharers: Option<&Team>) -> Self {
        let probers = sharers.map(|team| (team.clone(), team.state::<Stage>("probers")));
        let in_time = probers.as_ref().is_none_or(|(_, stage)| stage[0].enter());
        Self { phase: if in_time { Phase::NextBatch } else { Phase::Done }, probers }
    }

    /// Does a bounded amount of joining and returns its rows, which may be none. `None` at the end.
    pub(super) fn step(
        &mut self,
        spec: &mut JoinSpec,
        table: &Table,
        input: &mut dyn Iterator<Item = Batch>,
        condition: Condition<'_>,
        passes: Option<&mut Passes>,
    ) -> Option<Batch> {
        let (phase, rows) = match std::mem::replace(&mut self.phase, Phase::Done) {
            Phase::NextBatch => match input.next() {
                Some(batch) => {
                    let mut probe = Prober::new(batch, spec, table);
                    passes.into_iter().for_each(|passes| passes.merge(probe.matched_mut()));
                    (Phase::Probing(probe), None)
                }
                None => (self.after_probing(spec), None),
            },
            Phase::Probing(mut probe) => match probe.step(spec, table, condition) {
                Some(rows) => (Phase::Probing(probe), Some(rows)),
                None => {
                    let settled = passes.is_none_or(|passes| {
                        passes.merge(probe.matched_mut());
                        passes.next_row += probe.matched_mut().len();
                        passes.is_last
                    });
                    (Phase::NextBatch, settled.then(|| probe.finish(spec)))
                }
            },
            Phase::Unmatched(first) if first < table.rows => {
                let end = table.rows.min(first + BATCH_ROWS);
                (Phase::Unmatched(end), Some(table.unmatched(spec, first..end)))
            }
            Phase::Unmatched(_) | Phase::Done => return None,
        };
        self.phase = phase;
        Some(rows.unwrap_or_default())
    }

    fn after_probing(&self, spec: &JoinSpec) -> Phase {
        let is_last = self.probers.as_ref().is_none_or(|(team, stage)| stage[0].leave(team));
        if is_last && spec.kind.keeps_unmatched_build_rows() { Phase::Unmatched(0) } else { Phase::Done }
    }
}
