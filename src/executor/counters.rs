//! A node's lines of `EXPLAIN ANALYZE`.

use std::ffi::CStr;
use std::rc::Rc;

use crate::pg::plan::counters::Counters;
use crate::pg::plan::explain::Explain;

/// Declare one as a `static`: it is known by its address.
pub enum Counter {
    Total(&'static CStr),
    /// Left out when it is zero.
    Rare(&'static CStr),
    /// With a second line, in a parallel plan, that lists the leader's and each worker's share.
    ByProcess(&'static CStr, &'static CStr),
}

/// Every node has this one, after its own.
pub(super) static EVALUATIONS: Counter = Counter::Rare(c"Row-by-Row Evaluations");

pub struct NodeCounters {
    declared: Vec<&'static Counter>,
    pub(super) counts: Rc<Counters>,
}

impl NodeCounters {
    pub(super) fn new(own: &[&'static Counter]) -> Self {
        Self { declared: [own, &[&EVALUATIONS]].concat(), counts: Counters::new(own.len() + 1) }
    }

    pub fn add(&self, counter: &'static Counter, amount: u64) {
        let position = self.declared.iter().position(|&known| std::ptr::eq(known, counter));
        self.counts.add(position.expect("the node lists its counters"), amount);
    }

    /// Shows the sums over all processes.
    pub(super) fn explain(&self, explain: &Explain) {
        for (index, counter) in self.declared.iter().enumerate() {
            let shares = self.counts.by_process(index);
            match (counter, shares.iter().sum()) {
                (Counter::Rare(_), 0) => {}
                (Counter::Total(label) | Counter::Rare(label) | Counter::ByProcess(label, _), total) => {
                    explain.number(label, None, total);
                }
            }
            if let (Counter::ByProcess(_, label), 2..) = (counter, shares.len()) {
                explain.list(label, shares.iter().map(|share| share.to_string().into_bytes()));
            }
        }
    }
}
