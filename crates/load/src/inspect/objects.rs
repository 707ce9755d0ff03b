//! Matches the keys of JSON Lines to a table's columns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use super::sample::{Sample, lines_of};
use super::shape::Shape;
use crate::db::Column;
use crate::job::Reading;
use crate::layout::{Content, Keys, Objects};
use crate::names::{self, Names, Slot};
use crate::parse::{Dialect, Syntax, json};
use crate::source::{Input, Pass};

/// More keys than a table can have columns.
pub const MAX_KEYS: usize = 1601;

/// Shows `visit` the members of each line that is an object, until it has seen enough.
pub fn scan_objects(
    input: &Input,
    reading: &Reading,
    mut visit: impl FnMut(&[(String, &[u8])]) -> ControlFlow<()>,
) -> Result<()> {
    input.read(reading, Pass::Look, |mut stream| {
        let ((newline, mut text), mut line) = (lines_of(&mut stream.text)?, Vec::new());
        for _ in 0..reading.skip {
            text.skip_until(newline)?;
        }
        while text.by_ref().take(reading.max_record_bytes as u64).read_until(newline, &mut line)? > 0 {
            let mut members = Vec::new();
            let is_object = json::members(&line, |key, value| members.push((key.to_owned(), value))).is_ok();
            if is_object && visit(&members).is_break() {
                break;
            }
            line.clear();
        }
        Ok(())
    })
}

/// Refuses JSON that is one document rather than one on each line.
pub fn require_lines(sample: &Sample) -> Result<()> {
    let is_document = match sample.lines().next().unwrap_or_default().trim_ascii() {
        b"{" | [b'[', ..] => {
            !sample.lines().any(|line| line.starts_with(b"{") && json::members(line, |_, _| {}).is_ok())
        }
        _ => false,
    };
    ensure!(!is_document, "this is not JSON Lines, which has one object on each line; jq -c converts it");
    Ok(())
}

/// `from_folders` are the columns that the input's folders can fill.
pub fn shape(
    input: &Input,
    sample: &Sample,
    reading: &Reading,
    columns: &[Column],
    from_folders: &[usize],
) -> Result<Shape> {
    let (slots, objects) = match &reading.json_column {
        Some(name) => (names::listed(std::slice::from_ref(name), columns)?, Objects::Whole),
        None => by_key(input, reading, columns, from_folders)?,
    };
    Ok(Shape {
        dialect: Dialect::new(Syntax::Lines, b'\n', sample.newline),
        preamble: sample.preamble(&[]),
        content: Content::Objects(objects),
        slots,
        is_padded: false,
        choices: vec!["JSON Lines".to_owned()],
    })
}

fn by_key(
    input: &Input,
    reading: &Reading,
    columns: &[Column],
    from_folders: &[usize],
) -> Result<(Vec<Slot>, Objects)> {
    const SAMPLE_LINES: usize = 100;
    let listed = names::listed(&reading.columns, columns)?;
    let is_wanted = |&index: &usize| match listed.is_empty() {
        true => !columns[index].is_generated,
        false => listed.contains(&Slot::Column(index)),
    };
    let known = Names::new(columns);
    // A column keeps its default only if no line has its key, which may take reading them all.
    let mut unseen: BTreeSet<usize> = (0..columns.len()).filter(is_wanted).collect();
    let wanted = unseen.len();
    let (mut keys, mut counts, mut lines) = (Vec::new(), BTreeMap::new(), 0);
    scan_objects(input, reading, |members| {
        lines += 1;
        for (key, _) in members {
            if !counts.contains_key(key) {
                known.find(key).and_then(Slot::column).map(|index| unseen.remove(&index));
                if keys.len() == MAX_KEYS {
                    continue;
                }
                keys.push(key.clone());
            }
            *counts.entry(key.clone()).or_insert(0) += usize::from(lines <= SAMPLE_LINES);
        }
        let may_default = |index: &usize| columns[*index].has_default && !from_folders.contains(index);
        if lines < SAMPLE_LINES || !listed.is_empty() && unseen.len() == wanted || unseen.iter().any(may_default) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;

    let mut slots = HashMap::new();
    for (key, slot) in keys.iter().zip(known.find_all(&keys, str::to_owned)) {
        let slot = match slot.filter(|&slot| slot != Slot::Spare) {
            slot if !listed.is_empty() => slot.filter(|slot| listed.contains(slot)).or(Some(Slot::Ignored)),
            slot => slot,
        };
        // A rare key costs only its lines.
        ensure!(
            slot.is_some() || 2 * counts[key] <= lines.min(SAMPLE_LINES),
            "the table has no column \"{key}\"; list the keys to load with --columns, or load whole objects with --json-column"
        );
        slot.and_then(Slot::column).map(|index| unseen.remove(&index));
        slots.extend(slot.map(|slot| (key.clone(), slot)));
    }
    ensure!(
        listed.is_empty() || keys.is_empty() || unseen.len() < wanted,
        "no line has any of the keys in --columns; --json-column loads whole objects"
    );
    let is_left =
        |index: &usize| unseen.contains(index) && (columns[*index].has_default || from_folders.contains(index));
    let filled: Vec<usize> = (0..columns.len()).filter(|index| is_wanted(index) && !is_left(index)).collect();
    let fields = filled.iter().enumerate().map(|(field, &column)| (column, field)).collect();
    let keys = Keys { known: slots, names: known, ignores_others: !listed.is_empty(), fields };
    Ok((filled.into_iter().map(Slot::Column).collect(), Objects::ByKey(Box::new(keys))))
}
