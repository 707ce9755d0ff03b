//! Finds the edges of frames. None ever moves back, so each takes one pass over the rows.

use ao_vector::Scalar;
use ao_vector::accumulate::Frame;

use super::layout::{Edge, Exclusion, FrameEdges, Function, Layout, Ranking, ValueEdge};
use super::places::{Places, Rows};
use crate::executor::sort::order::SortKey;
use crate::pg::plan::range_test::{Hazard, RangeTest};
use crate::pg::plan::{Expr, List, expr};

/// The edges that a node's calls need.
pub struct Edges(Vec<Cursor>);

/// For each `RANGE` offset that may overflow, the column that it is applied to.
pub fn hazards(layout: &Layout, offsets: List<Expr>) -> Vec<(usize, Hazard)> {
    let of_edge = |(window, edge): (usize, Edge)| {
        let Edge::Value(edge) = edge else { return None };
        let hazard = Hazard::new(edge.function, offsets.get(edge.offset)?.cast()?)?;
        Some((layout.keys[layout.windows[window].partition].column, hazard))
    };
    let edges = layout.calls.iter().flat_map(|call| [call.frame.head, call.frame.tail].map(|edge| (call.window, edge)));
    edges.filter_map(of_edge).collect()
}

struct Cursor {
    window: usize,
    edge: Edge,
    /// For [`Edge::Value`].
    test: Option<(SortKey, RangeTest)>,
    /// The first row that is yet to be passed, for an edge that has to be searched for.
    next: Option<i64>,
    /// For each row of the current page.
    positions: Vec<i64>,
}

impl FrameEdges {
    /// Those of the rows that are excluded.
    fn excluded(self) -> Option<[Edge; 2]> {
        match self.exclusion {
            Exclusion::Nothing => None,
            Exclusion::CurrentRow => Some([Edge::Row(0), Edge::Row(1)]),
            Exclusion::Group | Exclusion::Ties => Some([Edge::Group(0), Edge::Group(1)]),
        }
    }
}

impl Edges {
    /// It lasts as long as the current memory context.
    pub fn new(layout: &Layout, columns: &[Expr], offsets: List<Expr>) -> Self {
        let mut cursors = Vec::<Cursor>::new();
        for call in &layout.calls {
            let (window, frame) = (call.window, call.frame);
            let edges = match call.function {
                Function::Ranking(Ranking::RowNumber | Ranking::Rank | Ranking::DenseRank) => Vec::new(),
                Function::Ranking(Ranking::PercentRank | Ranking::Ntile(_)) => vec![Edge::PARTITION_END],
                Function::Ranking(Ranking::CumeDist) => vec![Edge::Group(1), Edge::PARTITION_END],
                _ => [frame.head, frame.tail].into_iter().chain(frame.excluded().into_iter().flatten()).collect(),
            };
            for edge in edges {
                if cursors.iter().any(|known| (known.window, known.edge) == (window, edge)) {
                    continue;
                }
                let test = if let Edge::Value(edge) = edge {
                    let key = layout.keys[layout.windows[window].partition];
                    let offset = offsets.get(edge.offset).and_then(Expr::cast).expect("an offset is a constant");
                    Some((
                        key,
                        RangeTest::new(edge.function, edge.collation, expr::value_type(columns[key.column]), offset),
                    ))
                } else {
                    None
                };
                cursors.push(Cursor { window, edge, test, next: None, positions: Vec::new() });
            }
        }
        Self(cursors)
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|cursor| cursor.next = None);
    }

    /// Moves on to the next page, whose rows have these places in each window.
    pub fn advance(&mut self, current: &[Places], rows: &mut Rows<'_>) {
        for cursor in &mut self.0 {
            cursor.positions = cursor.find(&current[cursor.window], rows);
        }
    }

    /// The first position that it may read again.
    pub fn oldest(&self) -> Option<i64> {
        self.0.iter().filter_map(|cursor| cursor.next).min()
    }

    /// For each row of the current page.
    pub fn positions(&self, window: usize, edge: Edge) -> &[i64] {
        let cursor = self.0.iter().find(|cursor| (cursor.window, cursor.edge) == (window, edge));
        &cursor.expect("each call's edges are known").positions
    }

    /// The pieces of the frames of the current page, which starts at `first`. They are in the order of their rows.
    pub fn frames(&self, window: usize, frame: FrameEdges, first: i64) -> Vec<Vec<Frame>> {
        let edges = self.positions(window, frame.head).iter().zip(self.positions(window, frame.tail));
        let whole: Vec<Frame> = edges.map(|(&head, &tail)| head..tail.max(head)).collect();
        let Some([starts, ends]) = frame.excluded().map(|edges| edges.map(|edge| self.positions(window, edge))) else {
            return vec![whole];
        };
        let piece = |rows: &dyn Fn(usize) -> Frame| {
            let within = |(row, whole): (usize, &Frame)| {
                let Frame { start, end } = rows(row);
                start.clamp(whole.start, whole.end)..end.clamp(whole.start, whole.end)
            };
            whole.iter().enumerate().map(within).collect()
        };
        let mut pieces = vec![piece(&|row| 0..starts[row]), piece(&|row| ends[row]..i64::MAX)];
        if frame.exclusion == Exclusion::Ties {
            pieces.insert(1, piece(&|row| first + row as i64..first + row as i64 + 1));
        }
        pieces
    }
}

impl Cursor {
    fn find(&mut self, current: &Places, rows: &mut Rows<'_>) -> Vec<i64> {
        let first = current.page.first;
        let mut search = Search { next: &mut self.next, window: self.window, current, rows };
        match self.edge {
            Edge::Row(distance @ ..=1) => {
                let places = (first..).zip(current.partitions.iter());
                places.map(|(position, &partition)| (position + distance).max(partition)).collect()
            }
            Edge::Row(distance) => {
                search.until(|other, at, row| other.page.first + at as i64 - (first + row as i64) >= distance)
            }
            Edge::Group(0) => current.peers.to_vec(),
            Edge::Group(distance) => search.until(|other, at, row| other.groups[at] - current.groups[row] >= distance),
            Edge::Value(edge) => {
                let (key, test) = self.test.as_mut().expect("an edge by value has a test");
                let own = &current.page.rows.columns[key.column];
                search.until(|other, at, row| {
                    is_past(edge, key.nulls_first, test, other.page.rows.columns[key.column].get(at), own.get(row))
                })
            }
        }
    }
}

/// Whether a row with `value` comes after the edge of a row with `own`.
#[inline]
fn is_past(edge: ValueEdge, nulls_first: bool, test: &mut RangeTest, value: Scalar<'_>, own: Scalar<'_>) -> bool {
    match (value == Scalar::Null, own == Scalar::Null) {
        (true, true) => !edge.is_tail,
        (true, false) => !nulls_first,
        (false, true) => nulls_first,
        (false, false) => {
            let (subtracts, is_less) = (edge.is_preceding == edge.is_ascending, edge.is_tail == edge.is_ascending);
            test.holds(value, own, subtracts, is_less) != edge.is_tail
        }
    }
}

struct Search<'a, 'b> {
    next: &'a mut Option<i64>,
    window: usize,
    current: &'a Places,
    rows: &'a mut Rows<'b>,
}

impl Search<'_, '_> {
    /// For each current row, the first position of its partition at which `stops` holds, or else the partition's end.
    /// `stops` is given a page, a row of that, and the current row.
    fn until(&mut self, mut stops: impl FnMut(&Places, usize, usize) -> bool) -> Vec<i64> {
        let (mut position, mut seen) = (self.next.unwrap_or(0), None::<Places>);
        let edge_of = |(row, &partition): (usize, &i64)| {
            position = position.max(partition);
            loop {
                if seen.as_ref().is_none_or(|other| position >= other.page.end()) {
                    seen = self.rows.page(position).map(|page| Places::new(page, self.window));
                }
                let Some(other) = &seen else { return position };
                let at = (position - other.page.first) as usize;
                if other.partitions[at] != partition || stops(other, at, row) {
                    return position;
                }
                position += 1;
            }
        };
        let positions: Vec<_> = self.current.partitions.iter().enumerate().map(edge_of).collect();
        *self.next = positions.last().copied();
        positions
    }
}
