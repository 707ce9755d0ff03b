//! The results, as Markdown that is printed as it grows.

use std::fmt;
use std::fs;

use crate::chart::{self, Bars};
use crate::output_directory;

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

impl fmt::Display for Bound {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Bound::AtMost(limit) => write!(out, "≤ {limit}"),
            Bound::AtLeast(limit) => write!(out, "≥ {limit}"),
        }
    }
}

#[derive(Default)]
pub struct Report {
    text: String,
    targets: Vec<Vec<String>>,
    charts: Vec<Bars>,
    right_answers: usize,
    wrong_answers: usize,
}

impl Report {
    pub fn heading(&mut self, title: &str) {
        self.paragraph(&format!("## {title}"));
    }

    pub fn paragraph(&mut self, text: &str) {
        println!("{text}\n");
        self.text += &format!("{text}\n\n");
    }

    /// The first column is text, and the others are figures.
    pub fn table(&mut self, header: &[&str], rows: &[Vec<String>]) {
        let header: Vec<String> = header.iter().map(|&title| title.to_owned()).collect();
        let width =
            |column: usize| rows.iter().chain([&header]).map(|row| row[column].chars().count()).fold(3, usize::max);
        let widths: Vec<usize> = (0..header.len()).map(width).collect();
        let rule =
            widths.iter().enumerate().map(|(at, &width)| format!("{:->width$}", if at == 0 { "-" } else { ":" }));
        let line = |row: &Vec<String>| {
            let pad = |(at, (cell, &width))| if at == 0 { format!("{cell:width$}") } else { format!("{cell:>width$}") };
            format!("| {} |", row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join(" | "))
        };
        let lines: Vec<String> = [&header, &rule.collect()].into_iter().chain(rows).map(line).collect();
        self.paragraph(&lines.join("\n"));
    }

    /// Notes a figure for the closing table of targets.
    pub fn target(&mut self, what: &str, measured: f64, bound: Bound) {
        let is_met = match bound {
            Bound::AtMost(limit) => measured <= limit,
            Bound::AtLeast(limit) => measured >= limit,
        };
        let verdict = if is_met { "met" } else { "missed" };
        self.targets.push(vec![what.to_owned(), bound.to_string(), figure(measured), verdict.to_owned()]);
    }

    pub fn chart(&mut self, bars: Bars) {
        self.charts.push(bars);
    }

    pub fn count_answer(&mut self, difference: Option<String>) {
        match difference {
            Some(difference) => {
                eprintln!("WRONG ANSWER from {difference}");
                self.wrong_answers += 1;
            }
            None => self.right_answers += 1,
        }
    }

    /// Says how many answers were right, and returns whether all were.
    pub fn conclude_answers(&mut self) -> bool {
        let checked = self.right_answers + self.wrong_answers;
        self.paragraph(&format!("{} of {checked} answers are right.", self.right_answers));
        self.wrong_answers == 0
    }

    /// Adds the targets, writes the files, and returns whether all answers were right.
    pub fn finish(mut self) -> bool {
        self.heading("Targets");
        let targets = std::mem::take(&mut self.targets);
        self.table(&["Measure", "Target", "Measured", "Result"], &targets);
        let all_right = self.conclude_answers();
        for (name, content) in
            [("report.md", self.text.trim_end().to_owned() + "\n"), ("chart.svg", chart::draw(&self.charts))]
        {
            let path = output_directory().join(name);
            fs::write(&path, content).expect("the target directory is writable");
            eprintln!("Wrote {}", path.display());
        }
        all_right
    }
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().take_while(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

/// A table row: a label, then figures.
pub fn row(label: impl ToString, values: impl IntoIterator<Item = f64>) -> Vec<String> {
    [label.to_string()].into_iter().chain(values.into_iter().map(figure)).collect()
}
