//! `ao.salvage()`: the rows of a damaged table that can still be read.

use std::ops::Range;

use pgrx::pg_sys::Datum;

use crate::am::{Window, batches};
use crate::pg::access::with_ao_table;
use crate::pg::attempt::catch_damage;
use crate::pg::result_set::ResultSet;
use crate::pg::sql_function::{Call, export_function};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::tid;
use crate::pg::{Snapshot, check_for_interrupts};
use crate::storage::{self, Part, PartReader, RowNumber, Table};

export_function!(ao_salvage, salvage_argument);

fn salvage_argument(call: Call) -> Datum {
    let (table, mut results) = ResultSet::of_argument_table(&call);
    with_ao_table(table, |relation| {
        relation.require_readable();
        // The statement's snapshot is older than the lock, and would see nothing of a table rewritten in between.
        Snapshot::with_fresh(|snapshot| relation.with_slot(|slot| salvage(relation, snapshot, slot, &mut results)));
    });
    Datum::null()
}

fn salvage(relation: Relation, snapshot: Snapshot, slot: Slot, results: &mut ResultSet) {
    storage::flush_table(relation);
    storage::tolerating_directory_damage(|| {
        let table = Table::uncached(relation);
        table.refresh();
        // Each tail page stands alone, so that one does not take others with it.
        for part in
            Part::group(table.stored_at(table.meta().clock), 1).iter().filter(|part| part.may_be_visible(snapshot))
        {
            let open = || {
                let mut reader = PartReader::open(&table, part, snapshot);
                let rows = 0..reader.rows();
                let batches = batches(&mut reader, rows, slot).into_iter();
                let batches: Vec<_> = batches.map(|rows| (reader.span_of(rows.clone()), rows)).collect();
                (reader, batches)
            };
            let Some((mut reader, batches)) = unless_damaged(part.span(), open) else { continue };
            for (numbers, rows) in batches {
                check_for_interrupts();
                let load = || {
                    let visible = reader.visible(rows.clone());
                    Window::load(&mut reader, rows, visible, slot)
                };
                let Some(window) = unless_damaged(numbers, load) else { continue };
                for index in 0..window.len {
                    window.store_values(index, slot);
                    results.push(slot);
                }
            }
        }
    });
}

fn unless_damaged<R>(rows: Range<RowNumber>, read: impl FnOnce() -> R) -> Option<R> {
    let warn = |problem: &String| {
        let [first, last] =
            [rows.start, RowNumber(rows.end.0 - 1)].map(tid::of).map(|tid| (tid::block(tid), tid.ip_posid));
        pgrx::warning!("skipped the rows from ({},{}) to ({},{}): {problem}", first.0, first.1, last.0, last.1);
    };
    catch_damage(read).inspect_err(warn).ok()
}
