//! Sorted rows, each with its partition and its peers in every window.

use std::rc::Rc;

use ao_vector::{Batch, Data, Vector};

use super::layout::WindowKeys;
use crate::executor::sort::order::RowOrder;
use crate::executor::spool::{Page, Spool};
use crate::pg::plan::range_test::Hazard;

/// Each window adds so many columns to a page: the fields of [`Places`].
const COLUMNS: usize = 3;

/// Where the rows of a page are in one window.
pub struct Places {
    pub page: Rc<Page>,
    /// The position at which each row's partition starts, and that at which its peers do.
    pub partitions: Rc<Vec<i64>>,
    pub peers: Rc<Vec<i64>>,
    /// The groups of peers before its own in the partition.
    pub groups: Rc<Vec<i64>>,
}

impl Places {
    pub fn new(page: Rc<Page>, window: usize) -> Self {
        let columns = page.rows.columns.rchunks(COLUMNS).nth(window).expect("each window has its columns");
        let [partitions, peers, groups] = std::array::from_fn(|column| match columns[column].flatten().data {
            Data::Int(values) => values,
            _ => unreachable!("places are integers"),
        });
        Self { page, partitions, peers, groups }
    }
}

/// Finds the places of rows as they come.
pub struct Marker {
    order: RowOrder,
    windows: Vec<WindowKeys>,
    /// The last row, and its places in each window.
    last: Option<Batch>,
    places: Vec<[i64; COLUMNS]>,
    /// The columns that `RANGE` offsets are applied to, where that can fail.
    hazards: Vec<(usize, Hazard)>,
}

impl Marker {
    pub fn new(order: RowOrder, windows: &[WindowKeys], hazards: Vec<(usize, Hazard)>) -> Self {
        Self { order, windows: windows.to_vec(), last: None, places: vec![[0; COLUMNS]; windows.len()], hazards }
    }

    /// Where pages must start, and the last one ends. The edges of a page are found when its first row is asked for, so
    /// only that row's may raise an error.
    fn cuts(&self, rows: &Batch) -> Vec<usize> {
        let may_fail = |row: &usize| {
            self.hazards.iter().any(|(column, hazard)| hazard.may_overflow(rows.columns[*column].get(*row)))
        };
        let later = if self.hazards.is_empty() { 0..0 } else { 1..rows.len };
        std::iter::once(0).chain(later.filter(may_fail)).chain([rows.len]).collect()
    }

    pub fn clear(&mut self) {
        self.last = None;
        self.places.fill([0; COLUMNS]);
    }

    /// `first` is the position of the first row.
    fn mark(&mut self, mut rows: Batch, first: i64) -> Batch {
        let shared = self.order.keys_shared_with_previous(self.last.as_ref(), &rows);
        self.last = Some(rows.slice(rows.len - 1..rows.len));
        for (window, place) in self.windows.iter().zip(&mut self.places).rev() {
            let mut columns = [(); COLUMNS].map(|()| Vec::with_capacity(rows.len));
            for (position, &shared) in (first..).zip(&shared) {
                if shared < window.partition {
                    *place = [position, position, 0];
                } else if shared < window.peers {
                    *place = [place[0], position, place[2] + 1];
                }
                columns.iter_mut().zip(*place).for_each(|(column, value)| column.push(value));
            }
            rows.columns.extend(columns.map(Vector::of_integers));
        }
        rows
    }
}

/// The sorted rows. It reads its input as far as it is asked to.
pub struct Rows<'a> {
    pub spool: &'a mut Spool,
    pub marker: &'a mut Marker,
    /// It may be asked again after its end.
    pub input: &'a mut dyn FnMut() -> Option<Batch>,
}

impl Rows<'_> {
    /// The page that has a position, unless the rows end before.
    pub fn page(&mut self, position: i64) -> Option<Rc<Page>> {
        while position >= self.spool.end() {
            let rows = self.marker.mark((self.input)()?, self.spool.end());
            self.marker.cuts(&rows).windows(2).for_each(|ends| self.spool.push(rows.slice(ends[0]..ends[1])));
        }
        self.spool.page(position)
    }

    /// The rows at the first of these positions, as far as they are in one page. Only `columns` have values.
    pub fn gather(&mut self, positions: &[i64], columns: &[usize]) -> Batch {
        let page = self.page(positions[0]).expect("a frame has only rows that exist");
        let within = positions.iter().take_while(|&&position| (page.first..page.end()).contains(&position));
        let rows: Vec<_> = within.map(|position| (position - page.first) as u32).collect();
        let mut gathered = vec![Vector::null(rows.len()); columns.last().map_or(0, |last| last + 1)];
        columns.iter().for_each(|&column| gathered[column] = page.rows.columns[column].take(&rows));
        Batch { len: rows.len(), columns: gathered }
    }
}
