//! The pages and records that surround segment files, each against a simple model.

use std::collections::{BTreeMap, BTreeSet};

use ao_format::table::{
    Content, Entry, EntryId, Extent, FreeSpace, Inserters, Leaf, LockMode, Mark, Origin, PAGE_BYTES, Page, PageNumber,
    Patch, Record, Retirement, RowBits, RowNumber, RowRange, RowReader, RowSet, SegmentFile, Successor, TailPage,
    TailRecord, Xid, push_value,
};
use ao_vector::Scalar;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Applies a patch as replay does, which zeroes the page past `pd_lower`.
fn replay(patch: &Patch, page: &mut [u8; PAGE_BYTES]) {
    patch.apply(page);
    let lower = u16::from_le_bytes([page[12], page[13]]);
    page[lower.into()..].fill(0);
    Page(page).verify().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_row_set_maps_numbers_to_positions_and_back(numbers in btree_set(0u64..600, 1..400), from in 0u32..400, len in 0u32..400) {
        let mut set = RowSet::default();
        numbers.iter().for_each(|number| set.push(RowNumber(*number)));
        prop_assert_eq!(&RowSet::from_bytes(&set.to_bytes(), set.span(), set.rows()).unwrap(), &set);
        for number in 0..601 {
            let rank = numbers.range(..number).count() as u32;
            prop_assert_eq!(set.rank(RowNumber(number)), rank);
            prop_assert_eq!(set.position_of(RowNumber(number)), numbers.contains(&number).then_some(rank));
        }
        let positions = from.min(set.rows())..(from + len).min(set.rows());
        let listed: Vec<_> = set.runs(positions.clone()).flat_map(|(_, run)| run.start.0..run.end.0).collect();
        prop_assert_eq!(listed, positions.map(|position| set.row_at(position).0).collect::<Vec<_>>());
    }

    #[test]
    fn row_bits_count_and_list_any_span(rows in btree_set(0u64..300, 0..200), start in 0u64..300, len in 0u64..200) {
        let first = RowRange(3).rows().start;
        let mut bits = RowBits::default();
        rows.iter().for_each(|row| bits.insert(first.plus(*row)));
        let (span, mut listed) = (first.plus(start)..first.plus(start + len), Vec::new());
        bits.for_each_in(span.clone(), |distance| listed.push(start + u64::from(distance)));
        prop_assert_eq!(&listed, &rows.range(start..start + len).copied().collect::<Vec<_>>());
        prop_assert_eq!(bits.count(span) as usize, listed.len());
    }

    #[test]
    fn no_page_is_given_out_twice(steps in vec((1u32..300, any::<bool>(), any::<prop::sample::Index>()), 1..100)) {
        let (mut free, mut owned, mut pages) = (FreeSpace::default(), Vec::<Extent>::new(), BTreeSet::new());
        for (count, frees, index) in steps {
            if frees && !owned.is_empty() {
                let extent = owned.swap_remove(index.index(owned.len()));
                free.give(extent);
                pages.retain(|page| !(extent.first.0..extent.first.0 + extent.pages).contains(page));
            } else {
                let (extents, before) = (free.allocate(count).unwrap(), pages.len());
                pages.extend(extents.iter().flat_map(|extent| extent.first.0..extent.first.0 + extent.pages));
                prop_assert_eq!(pages.len(), before + count as usize);
                owned.extend(extents);
            }
            prop_assert_eq!(free.used_end(), pages.last().map_or(1, |last| last + 1));
            let gaps: u32 = free.gaps(free.used_end()).map(|gap| gap.pages).sum();
            prop_assert_eq!(gaps + pages.len() as u32 + 1, free.used_end());
        }
    }

    #[test]
    fn a_leaf_keeps_each_rows_last_mark(changes in vec((0u64..480, vec(0u64..4, 0..6), 0u32..4), 1..400)) {
        let (range, mut page, mut model) = (RowRange(1).rows(), [0; PAGE_BYTES], BTreeMap::new());
        replay(&Leaf::create(EntryId(1), PageNumber(2), range.clone(), false, &[]), &mut page);
        for (first, steps, holder) in changes {
            let mut rows = vec![range.start.plus(first)];
            steps.into_iter().for_each(|step| rows.push(rows[rows.len() - 1].plus(step)));
            let deleted = Mark::new(holder, holder % 2 == 0, LockMode::Exclusive, Some((7, Successor::None)));
            let mark = |index: usize| deleted.followed_by(range.end.plus(index as u64));
            let Some((count, patch)) = Leaf::new(Page(&page)).unwrap().set(&rows, mark) else { continue };
            replay(&patch, &mut page);
            let old = model.get(&rows[0]).copied().map(Mark::author);
            for (index, row) in rows[..count].iter().enumerate() {
                prop_assert_eq!(mark(index).successor(), Successor::Row(range.end.plus(index as u64)));
                prop_assert_eq!(model.insert(*row, mark(index)).map(Mark::author), old);
            }
        }
        let leaf = Leaf::new(Page(&page)).unwrap();
        prop_assert_eq!(&leaf.marks().collect::<BTreeMap<_, _>>(), &model);
        prop_assert!((0..500u64).map(|row| range.start.plus(row)).all(|row| leaf.get(row) == model.get(&row).copied()));
    }

    #[test]
    fn a_tail_page_returns_its_rows_and_shows_any_flipped_bit(
        rows in vec((any::<i64>(), vec(any::<u8>(), 0..90)), 1..300),
        bit in 24 * 8..PAGE_BYTES * 8,
    ) {
        let (mut page, mut stored) = ([0; PAGE_BYTES], 0);
        for (number, text) in &rows {
            let mut bytes = Vec::new();
            [Scalar::Int(*number), Scalar::Null, Scalar::Bytes(text)].into_iter().for_each(|value| push_value(value, &mut bytes));
            let (origin, record) = (Origin::new(Xid(3 + stored), 0), TailRecord::Inline(bytes.as_slice()));
            let patch = match stored {
                0 => Some(TailPage::create(EntryId(1), PageNumber(1), RowNumber(10), origin, record)),
                _ => TailPage::new(Page(&page)).unwrap().append(origin, record),
            };
            let Some(patch) = patch else { break };
            replay(&patch, &mut page);
            stored += 1;
        }
        for (index, (number, text)) in (0..stored).zip(&rows) {
            let row = TailPage::new(Page(&page)).unwrap().find(RowNumber(10).plus(index)).unwrap().unwrap();
            let TailRecord::Inline(bytes) = row.record else { panic!("the row was stored inline") };
            let mut reader = RowReader(bytes);
            let values: Vec<_> = std::iter::from_fn(|| reader.next_value().unwrap()).collect();
            prop_assert_eq!((row.origin.xid, values), (Xid(3 + index), vec![Scalar::Int(*number), Scalar::Null, Scalar::Bytes(text)]));
        }
        page[bit / 8] ^= 1 << (bit % 8);
        prop_assert!(Page(&page).verify().is_err());
    }

    #[test]
    fn any_bytes_are_read_without_a_panic(bytes in vec(0u8..12, 0..200), noise in vec(any::<u8>(), PAGE_BYTES)) {
        for bytes in [&bytes, &noise] {
            Record::read_all(bytes).take_while(Result::is_ok).for_each(drop);
            drop(RowSet::from_bytes(bytes, RowNumber(0)..RowNumber(1000), 500));
            drop(RowReader(bytes).skip(1600));
        }
        let mut page: [u8; PAGE_BYTES] = noise.try_into().unwrap();
        page[48..72].copy_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0, 200, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        let errors = TailPage::new(Page(&page)).unwrap().rows().filter(Result::is_err).count();
        prop_assert!(errors > 0);
    }
}

#[test]
fn directory_records_keep_their_bytes() {
    let file = SegmentFile {
        span: RowNumber(256)..RowNumber(1256),
        rows: 900,
        bytes: 20_000,
        row_set_bytes: 4,
        raw_bytes: 70_000,
        inserters: Inserters::Many { unfrozen: Some((Xid(700), Xid(701))) },
    };
    let extents = vec![Extent { first: PageNumber(2), pages: 3 }];
    let retired = Some(Retirement { moment: 12, needed_until: 702 });
    let records = [
        Record::Put(Entry { born: 9, retired, ..Entry::new(EntryId(8), extents, Content::Segment(file)) }),
        Record::Remove(EntryId(8)),
    ];
    let mut log = Vec::new();
    records.iter().for_each(|record| record.write(&mut log));
    assert_eq!(
        log,
        [4, 8, 1, 12, 190, 5, 1, 2, 3, 128, 2, 232, 7, 132, 7, 160, 156, 1, 4, 240, 162, 4, 2, 188, 5, 189, 5, 1, 8]
    );
    assert_eq!(Record::read_all(&log).collect::<Result<Vec<_>, _>>().unwrap(), records);
}
