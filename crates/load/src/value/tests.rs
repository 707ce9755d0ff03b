//! That the binary forms are the server's own is tested against a server, in `tests/server/loader/values.rs`.

use proptest::prelude::*;

use super::dates::{DateEvidence, DateFormat, DateOrder, ShortDate};
use super::decimals::{DecimalClue, DecimalMark};
use super::*;
use crate::seeded;

fn order_of(values: &[&str]) -> Option<DateOrder> {
    let mut evidence = DateEvidence::default();
    for value in values {
        evidence.add(&ShortDate::parse(value.as_bytes()).unwrap());
    }
    evidence.order()
}

fn date(format: &str, text: &str) -> Option<String> {
    let format = format.parse().unwrap();
    DateFormat::rewrite(Some(&format), text.as_bytes(), &mut Vec::new()).map(|iso| String::from_utf8_lossy(iso).into())
}

#[test]
fn an_order_is_settled_only_when_no_other_gives_other_dates() {
    assert_eq!(order_of(&["01/02/2024"]), None);
    assert_eq!(order_of(&["01/02/2024", "13/02/2024"]), Some(DateOrder::Day));
    assert_eq!(order_of(&["1/2/24", "1/15/24", "99/99/99"]), Some(DateOrder::Month));
    assert_eq!(order_of(&["03/03/2024"]), Some(DateOrder::Day));
    assert_eq!(order_of(&["13/02/24"]), None, "the year may come first");
    assert_eq!(order_of(&["13/02/2024", "02/13/2024"]), None);
}

#[test]
fn dates_follow_the_format_given() {
    assert_eq!(date("dmy", "1.2.69 10:00").unwrap(), "2069-02-01 10:00");
    assert_eq!(date("DD/MM/YYYY", "01/02/2024 10:00+02").unwrap(), "2024-02-01 10:00+02");
    assert_eq!(date("mm-dd-yy hh24:mi:ss", "01-02-24 10:11:12.5").unwrap(), "2024-01-02 10:11:12.500");
    assert_eq!(date("%d%m%Y", "01022024").unwrap(), "2024-02-01");
    assert_eq!(date("%s", "86400").unwrap(), "1970-01-02 00:00:00+00:00");
    assert_eq!(date("DD/MM/YYYY", "2024-03-04").unwrap(), "2024-03-04");
    assert_eq!(date("DD/MM/YYYY", "01/02/24"), None);
    assert_eq!(date("mdy", "13/02/2024"), None);
    assert!("european".parse::<DateFormat>().is_err());
}

#[test]
fn three_digits_after_a_mark_settle_nothing() {
    let clue = |text: &str| DecimalClue::of(text.as_bytes(), &mut Vec::new());
    assert_eq!(clue("1,234"), DecimalClue::Ambiguous(DecimalMark::Comma));
    assert_eq!(clue("-12.345"), DecimalClue::Ambiguous(DecimalMark::Point));
    assert_eq!(clue("0,234"), DecimalClue::Certain { mark: DecimalMark::Comma, grouped: false });
    assert_eq!(clue("1,234,567"), DecimalClue::Certain { mark: DecimalMark::Point, grouped: true });
    assert_eq!(clue("1 234"), DecimalClue::Grouped);
    assert_eq!(clue("1,23,4"), DecimalClue::None);
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn integers_are_read_as_rust_reads_them(text in "[-+]?[0-9]{0,20}|-?922337203685477580[5-9]|[0-9/: ]{8,17}") {
        let fits = text.trim_start_matches(['-', '+']).len() <= 19;
        prop_assert_eq!(number::integer(text.as_bytes()), text.parse().ok().filter(|_| fits));
    }

    #[test]
    fn doubles_are_read_as_rust_reads_them(text in "[-+]?[0-9]{0,9}\\.?[0-9]{0,9}(e[0-9])?") {
        let expected = number::float(text.as_bytes(), f64::is_normal);
        prop_assert_eq!(number::double(text.as_bytes()).map(f64::to_bits), expected.map(f64::to_bits));
    }

    #[test]
    fn separated_thousands_read_back(whole in 0..u64::MAX, fraction in "[0-9]{1,5}", separator in "[. '\u{A0}]") {
        let digits = whole.to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        let (text, mut out) = (format!("-{},{fraction}", groups.join(&separator)), Vec::new());
        let expected = format!("-{whole}.{fraction}");
        prop_assert_eq!(DecimalMark::Comma.rewrite(text.as_bytes(), &mut out), Some(expected.as_bytes()));
    }

    #[test]
    fn a_short_date_reads_back_in_its_order(year in 1..=9999u32, month in 1..=12u32, day in 1..=28u32) {
        let iso = Some(format!("{year:04}-{month:02}-{day:02}"));
        prop_assert_eq!(&date("dmy", &format!("{day}/{month:02}/{year:04}")), &iso);
        prop_assert_eq!(&date("mdy", &format!("{month}-{day}-{year:04}")), &iso);
    }
}
