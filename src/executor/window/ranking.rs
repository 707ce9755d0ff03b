//! The window functions that go by a row's place alone.

use std::rc::Rc;

use ao_vector::{Data, Vector};

use super::edges::Edges;
use super::layout::{Edge, Ranking};
use super::places::Places;

/// For each row of the current page.
pub fn ranks(function: Ranking, window: usize, places: &Places, edges: &Edges) -> Vector {
    let (rows, starts) = (0..places.page.rows.len, &places.partitions);
    let rows_before = |row: usize| places.page.first + row as i64 - starts[row];
    let sizes =
        || edges.positions(window, Edge::PARTITION_END).iter().zip(starts.iter()).map(|(end, start)| end - start);
    let shares = |shares: Vec<f64>| Vector { len: shares.len(), data: Data::Float(Rc::new(shares)), nulls: None };
    match function {
        Ranking::RowNumber => Vector::of_integers(rows.map(|row| rows_before(row) + 1).collect()),
        Ranking::Rank => Vector::of_integers(rows.map(|row| places.peers[row] - starts[row] + 1).collect()),
        Ranking::DenseRank => Vector::of_integers(places.groups.iter().map(|group| group + 1).collect()),
        Ranking::Ntile(tiles) => {
            Vector::of_integers(rows.zip(sizes()).map(|(row, size)| tile(rows_before(row), size, tiles)).collect())
        }
        Ranking::PercentRank => {
            let share = |(row, size): (usize, i64)| (places.peers[row] - starts[row]) as f64 / (size - 1).max(1) as f64;
            shares(rows.zip(sizes()).map(share).collect())
        }
        Ranking::CumeDist => {
            let ends = edges.positions(window, Edge::Group(1));
            shares(rows.zip(sizes()).map(|(row, size)| (ends[row] - starts[row]) as f64 / size as f64).collect())
        }
    }
}

/// Where the rows do not divide evenly, the first tiles have one more.
fn tile(rows_before: i64, size: i64, tiles: i64) -> i64 {
    let (small, large_tiles) = (size / tiles, size % tiles);
    1 + if rows_before < large_tiles * (small + 1) {
        rows_before / (small + 1)
    } else {
        (rows_before - large_tiles) / small
    }
}
