//! Checks every structure of a table, while it stays in use.

use std::ops::Range;
use std::rc::Rc;

use ao_format::Damage;
use ao_format::table::{Content, Entry, Metapage, PageKind, PageNumber, RowNumber, RowRange};

use super::segments::{self, SegmentCursor};
use super::{Part, PartReader, Table, pages};
use crate::pg::attempt::catch_damage;
use crate::pg::storage::buffer::SharedPage;
use crate::pg::storage::relation::Relation;
use crate::pg::{Snapshot, check_for_interrupts};

pub struct Finding {
    pub structure: &'static str,
    pub page: PageNumber,
    /// The row numbers among which rows may be lost.
    pub rows: Range<RowNumber>,
    pub problem: String,
}

struct Verifier {
    table: Table,
    findings: Vec<Finding>,
}

pub fn verify(relation: Relation) -> Vec<Finding> {
    pages::forget_verified();
    segments::forget_footers(relation);
    let mut verifier = Verifier { table: Table::uncached(relation), findings: Vec::new() };
    if verifier.check("directory", Metapage::NUMBER, Range::default(), Table::refresh) {
        verifier.check_ownership();
        let entries: Vec<_> =
            verifier.table.directory().entries().filter(|entry| entry.retired.is_none()).cloned().collect();
        let is_visimap_sound = entries.iter().filter(|entry| !verifier.check_visimap(entry)).count() == 0;
        entries.iter().for_each(|entry| verifier.check_rows(entry, is_visimap_sound));
    }
    verifier.findings
}

impl Verifier {
    fn check(
        &mut self,
        structure: &'static str,
        page: PageNumber,
        rows: Range<RowNumber>,
        test: impl FnOnce(&Table),
    ) -> bool {
        check_for_interrupts();
        let problem = catch_damage(|| test(&self.table)).err();
        let is_sound = problem.is_none();
        self.findings.extend(problem.map(|problem| Finding { structure, page, rows, problem }));
        is_sound
    }

    /// No page has two owners, and the metapage's totals are those of the entries.
    fn check_ownership(&mut self) {
        let directory = self.table.directory();
        let mut problem = |page, problem: &str| {
            self.findings.push(Finding {
                structure: "directory",
                page,
                rows: Range::default(),
                problem: problem.to_owned(),
            });
        };
        let extents = directory.entries().flat_map(|entry| &entry.extents).map(|extent| (extent.first, extent.pages));
        let mut extents: Vec<_> = extents.chain(directory.log_pages.iter().map(|page| (*page, 1))).collect();
        extents.sort_unstable();
        for pair in extents.windows(2).filter(|pair| pair[0].0.0 + pair[0].1 > pair[1].0.0) {
            problem(pair[1].0, "the page has two owners");
        }
        let rows: u64 = directory.segments().filter_map(|entry| entry.segment()).map(|file| u64::from(file.rows)).sum();
        if (rows, directory.tail.iter().count() as u64) != (directory.meta.segment_rows, directory.meta.tail_pages) {
            problem(Metapage::NUMBER, "the metapage's totals differ from the directory");
        }
    }

    fn check_visimap(&mut self, entry: &Entry) -> bool {
        match entry.content {
            Content::Marks { .. } => {
                self.check("visimap", entry.page(), entry.span(), |table| table.for_each_mark(entry.span(), |_, _| ()))
            }
            Content::Dead { .. } => self.check("visimap", entry.page(), entry.span(), |table| {
                drop(table.dead_rows(RowRange::of(entry.span().start)))
            }),
            _ => true,
        }
    }

    fn check_rows(&mut self, entry: &Rc<Entry>, is_visimap_sound: bool) {
        let (structure, part) = match entry.content {
            Content::Segment(_) => ("segment file", Part::Segment(Rc::clone(entry))),
            Content::Tail { .. } => ("tail", Part::Tail(vec![Rc::clone(entry)])),
            _ => return,
        };
        if entry.segment().is_some() && !self.check_pages(entry) {
            return;
        }
        self.check(structure, entry.page(), entry.span(), |table| {
            if entry.segment().is_some() {
                check_numbers(table, SegmentCursor::open(table, entry, true));
            }
            // The columns of an aborted segment file may not be today's.
            if part.may_be_visible(Snapshot::any()) {
                decode_all(table, &mut PartReader::open(table, &part, Snapshot::any()), is_visimap_sound);
            }
        });
    }

    fn check_pages(&mut self, entry: &Entry) -> bool {
        let check_page = |table: &Table, page| {
            check_for_interrupts();
            pages::expect(table.relation, &SharedPage::lock(table.relation, page), PageKind::Data, entry.id);
        };
        // One subtransaction will do for a sound file.
        if catch_damage(|| entry.pages().for_each(|page| check_page(&self.table, page))).is_ok() {
            return true;
        }
        entry
            .pages()
            .for_each(|page| _ = self.check("segment file", page, entry.span(), |table| check_page(table, page)));
        false
    }
}

/// Each row is found by its number.
fn check_numbers(table: &Table, mut cursor: SegmentCursor) {
    let rows = cursor.row_set().rows();
    if !cursor.is_in_number_order()
        && cursor.row_numbers(0..rows).into_iter().zip(0..).any(|(row, at)| cursor.position_of(row) != Some(at))
    {
        pages::damaged(table.relation, cursor.entry.page(), Damage("its rows are not where their numbers say".into()));
    }
}

fn decode_all(table: &Table, reader: &mut PartReader, with_visimap: bool) {
    let columns: Vec<_> = (0..table.relation.descriptor().columns()).collect();
    let mut start = 0;
    while start < reader.rows() {
        check_for_interrupts();
        let rows = start..reader.batch_end(&columns, start..reader.rows());
        columns.iter().for_each(|column| drop(reader.read(*column, rows.clone(), None)));
        rows.clone().for_each(|position| _ = reader.origin(position));
        if with_visimap {
            reader.visible(rows.clone());
        }
        start = rows.end;
    }
}
