//! Paths for window functions. Each run of windows that share an order gets a sort and the window node, or PostgreSQL's
//! WindowAgg for what that node does not take.

mod spec;

use pgrx::pg_sys::UpperRelationKind;

use self::spec::WindowSpec;
use super::costs::step;
use super::sort::{Offer, serial_input};
use super::top_per_group::Thinning;
use super::{cheapest_batches, passes_rows_through};
use crate::executor;
use crate::executor::window::{self, group_memory};
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::grouping::{self, GroupClause};
use crate::pg::plan::hooks::UpperInputs;
use crate::pg::plan::windows::{self, Window};
use crate::pg::plan::{List, Path, Rel, Root, paths};

/// For one call and one row.
const CALL_STEPS: f64 = 10.0;
/// What a partition's key takes in a hash table, and what each of its aggregates does.
const KEY_BYTES: f64 = 48.0;
const STATE_BYTES: f64 = 32.0;

pub fn add_paths(root: Root, rel: Rel, inputs: &UpperInputs) -> Option<()> {
    let input = (inputs.stage == UpperRelationKind::UPPERREL_WINDOW).then(|| serial_input(root, inputs.input))??;
    let chain = windows::chain(rel);
    let planning = Planning { offer: Offer { root, rel }, runs: runs(root, &chain), rows: input.rows };
    let partial_input = cheapest_batches(inputs.input.partial_pathlist()).filter(|&partial| {
        !root.parse().hasTargetSRFs
            && passes_rows_through(partial)
            && chain.iter().all(|window| window.is_divisible(root))
    });
    let thinning = planning.thinning(input);
    let thinned = |input| thinning.as_ref().and_then(|thinning| thinning.path(input)).unwrap_or(input);
    // PostgreSQL may yet free the partial path, so the Gather gets its own.
    let [gathered, partial] = [(); 2].map(|()| planning.path(thinned(partial_input?), true));
    let gather =
        |path: Path| grouping::gather(root, rel, path, path.rows * paths::parallel_divisor(path.parallel_workers));
    let serial = thinning.iter().flat_map(|thinning| thinning.inputs(input, inputs.input)).chain([input]);
    serial
        .filter_map(|input| planning.path(input, false))
        .chain(gathered.map(gather))
        .for_each(|path| paths::add(rel, path));
    partial.map(|path| windows::add_partial(rel, path))
}

/// The keys of a run's first window start with those of the others.
fn runs(root: Root, mut chain: &[Window]) -> Vec<&[Window]> {
    let order = |key: GroupClause| (key.tleSortGroupRef, key.sortop, key.nulls_first);
    let next = || {
        let sorted_by = chain.first()?.keys();
        let shares_order = |window: &&Window| {
            let keys = window.keys();
            // A total of all rows would keep the others from being spread.
            let is_total = || {
                WindowSpec::new(root, &[**window], window.subpath().pathtarget())
                    .is_some_and(|spec| spec.has_only_totals())
            };
            keys.iter().map(order).eq(sorted_by.iter().take(keys.len()).map(order))
                && (sorted_by.is_empty() || !keys.is_empty() || !is_total())
        };
        chain.split_off(..chain.iter().take_while(shares_order).count())
    };
    std::iter::from_fn(next).collect()
}

struct Planning<'a> {
    offer: Offer,
    runs: Vec<&'a [Window]>,
    /// Of all processes together.
    rows: f64,
}

impl Planning<'_> {
    fn path(&self, input: Path, is_partial: bool) -> Option<Path> {
        self.runs.first()?;
        self.runs.iter().try_fold(input, |input, run| self.run(run, input, is_partial))
    }

    /// For a query whose one window wants only the first rows of each partition.
    fn thinning(&self, input: Path) -> Option<Thinning> {
        let [run @ [window]] = self.runs[..] else { return None };
        let (Offer { root, rel }, clause) = (self.offer, window.winclause());
        let wanted = WindowSpec::new(root, run, input.pathtarget())?.rows_wanted()?;
        Some(Thinning { root, rel, groups: clause.partitionClause(), order: clause.orderClause().get(0)?, wanted })
    }

    fn groups(&self, input: Path, keys: &[GroupClause]) -> f64 {
        let keys = keys.iter().filter_map(|key| grouping::target_column(input.pathtarget(), *key)).collect();
        grouping::estimate_groups(self.offer.root, keys, self.rows)
    }

    fn run(&self, run: &[Window], input: Path, is_partial: bool) -> Option<Path> {
        let partitions = |window: &Window| window.winclause().partitionClause().iter();
        let is_in_all = |key: &GroupClause| {
            run.iter().all(|window| partitions(window).any(|other| other.tleSortGroupRef == key.tleSortGroupRef))
        };
        let shared: Vec<_> = partitions(&run[0]).filter(|key| key.hashable && is_in_all(key)).collect();
        let (keys, groups) = (run[0].keys(), self.groups(input, &shared));

        let mut spec = WindowSpec::new(self.offer.root, run, input.pathtarget());
        if let Some(spec) = spec.as_mut().filter(|spec| spec.has_only_totals()) {
            let bytes = groups * (KEY_BYTES * keys.len() as f64 + STATE_BYTES * spec.layout.calls.len() as f64);
            let processes = if is_partial { input.parallel_workers + 1 } else { 1 };
            if bytes * f64::from(processes) <= group_memory() as f64
                && (keys.is_empty() || grouping::is_hashing_enabled())
            {
                spec.layout.is_hashed = true;
                return Some(self.node(spec, run, input, is_partial));
            }
        }
        if is_partial && keys.is_empty() {
            return None;
        }
        // Without a sort, PostgreSQL's node reads no more of its input than it must.
        let spec = spec.filter(|spec| !keys.is_empty() || spec.layout.is_read_whole);
        // Rows stay in the order that heap gives, unless that would take a collation.
        let spreads = if is_partial { groups > 1.0 } else { !shared.iter().all(|&key| Offer::has_kernel(input, key)) };
        let sorted = match keys.is_empty() {
            true => input,
            false => self.offer.sort(input, keys, if spreads { &shared } else { &[] }, is_partial)?,
        };
        Some(match spec {
            Some(spec) => self.node(&spec, run, sorted, is_partial),
            None => run.iter().fold(sorted, |path, window| window.over(path, is_partial)),
        })
    }

    fn node(&self, spec: &WindowSpec, run: &[Window], input: Path, is_partial: bool) -> Path {
        let (target, is_hashed) = (run[run.len() - 1].base().pathtarget(), spec.layout.is_hashed);
        let total_cost = input.total_cost + input.rows * spec.layout.calls.len() as f64 * CALL_STEPS * step();
        executor::path::<window::Window>(NewPath {
            rel: self.offer.rel,
            target,
            param_info: None,
            pathkeys: if is_hashed { List::default() } else { input.pathkeys() },
            rows: input.rows,
            startup_cost: if is_hashed { total_cost } else { input.startup_cost },
            total_cost,
            parallel_aware: is_partial && is_hashed,
            parallel_safe: is_partial,
            parallel_workers: if is_partial { input.parallel_workers } else { 0 },
            children: vec![input],
            expressions: spec.expressions(),
            settings: spec.layout.clone(),
        })
    }
}
