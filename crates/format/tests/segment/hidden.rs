//! Hidden columns and sections.

use ao_format::{ColumnSpec, Identity, Orientation, Role, Section, SegmentBuilder};
use ao_vector::Kind;

use crate::harness::{File, fill, seal};
use crate::samples::Sample;

#[test]
fn hidden_columns_and_sections_are_found_again() {
    let (spec, tag) = (ColumnSpec::new(Kind::Int), Section(200));
    let identity = Identity { attribute: 1, role: Role::INSERTER, path: b"a.b".to_vec() };
    let columns: Vec<_> = (0..3).map(|seed| Sample::named("small").values(9000, 5, seed)).collect();
    for orientation in [Orientation::Row, Orientation::Column] {
        let mut hidden = SegmentBuilder::with_hidden(orientation, Vec::new(), vec![(identity.clone(), spec)]);
        for value in &columns[2] {
            hidden.push(0, value.scalar());
            hidden.end_row();
        }
        hidden.add_section(0, tag, b"more".to_vec());
        let mut builder = fill(orientation, &[spec; 2], &columns[..2]);
        builder.attach(hidden);
        let mut file = File::open(seal(builder));
        assert_eq!((file.segment.attributes(), file.segment.find(&identity)), (2, Some(2)));
        assert_eq!(file.segment.find(&Identity::of_rows(Role::INSERTER)), None);
        let sections = [0, 2].map(|column| file.segment.section(&mut file.source, column, tag).unwrap());
        assert_eq!(sections, [None, Some(b"more".to_vec())]);
        columns.iter().enumerate().for_each(|(column, values)| file.check(column, values));
    }
}
