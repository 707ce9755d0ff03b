//! The workloads' queries, beside heap and DuckDB.

use crate::chart::Bars;
use crate::dataset::Dataset;
use crate::duckdb::DuckDb;
use crate::lab::{AO_COLUMN, HEAP, LAYOUTS, Lab, Layout, UNANALYZED};
use crate::report::Bound::AtMost;
use crate::report::row;
use crate::timing::{damped_ratios, geometric_mean, ratios};
use crate::{Options, tpcds};

/// The chosen queries of a dataset, with their numbers.
struct Workload {
    dataset: Dataset,
    numbers: Vec<usize>,
    queries: Vec<String>,
    /// `ao_column` comes last.
    layouts: &'static [Layout],
}

impl Workload {
    fn new(dataset: Dataset, options: &Options) -> Workload {
        let is_chosen = |(number, _): &(usize, String)| options.chooses(*number);
        let (numbers, queries) = (1..).zip(dataset.queries(options.parameters)).filter(is_chosen).unzip();
        Workload { dataset, numbers, queries, layouts: if options.column_only { &[AO_COLUMN] } else { &LAYOUTS } }
    }

    fn time(&self, lab: &mut Lab, layout: Layout, settings: &str) -> Vec<f64> {
        lab.load(self.dataset, layout);
        let tables: Vec<&str> = self.dataset.tables().into_iter().map(|(table, _)| table).collect();
        let mut session = lab.warm_session(layout, &tables);
        self.dataset.views().chain([settings]).for_each(|statement| session.run(statement));
        self.queries.iter().map(|sql| lab.time_query(&mut session, layout, sql)).collect()
    }

    /// With indexes. A query is stopped after 10 s, and DuckDB's answer then stands in for heap's.
    fn time_heap_with_limit(&self, lab: &mut Lab) -> Vec<f64> {
        let mut duckdb = DuckDb::open(self.dataset, &lab.database);
        self.queries.iter().for_each(|sql| lab.keep_spare_answer(sql, duckdb.rows(sql)));
        lab.load_indexed(self.dataset, HEAP);
        self.time(lab, HEAP, "SET statement_timeout = '10s'")
    }

    fn time_duckdb(&self, lab: &Lab) -> Vec<f64> {
        let mut duckdb = DuckDb::open(self.dataset, &lab.database);
        self.queries.iter().map(|sql| duckdb.time(sql)).collect()
    }

    /// Prints the times and their means as multiples of the last column's, and returns those multiples.
    fn print(&self, lab: &mut Lab, columns: &[(&'static str, Vec<f64>)]) -> Vec<(&'static str, f64)> {
        let (baseline_name, baseline) = columns.last().expect("there are columns");
        let mean = |(name, times): &(&'static str, Vec<f64>)| (*name, geometric_mean(&damped_ratios(times, baseline)));
        let means: Vec<_> = columns.iter().map(mean).collect();
        let times_of = |(at, number)| row(number, columns.iter().map(|(_, times)| times[at]));
        let mut rows: Vec<_> = self.numbers.iter().enumerate().map(times_of).collect();
        rows.push(row(format!("Mean ÷ {baseline_name}"), means.iter().map(|&(_, mean)| mean)));
        let header: Vec<&str> = ["Query, ms"].into_iter().chain(columns.iter().map(|&(name, _)| name)).collect();
        lab.report.table(&header, &rows);
        means
    }

    fn target_each(&self, lab: &mut Lab, numbers: &[usize], ours: &[f64], duckdb: &[f64]) {
        for (number, ratio) in
            self.numbers.iter().zip(ratios(ours, duckdb)).filter(|(number, _)| numbers.contains(number))
        {
            lab.report.target(&format!("{} query {number} ÷ DuckDB", self.dataset.title()), ratio, AtMost(1.0));
        }
    }

    fn target_worst(&self, lab: &mut Lab, what: &str, ratios: Vec<f64>, limit: f64) {
        if let Some((number, worst)) = self.numbers.iter().zip(ratios).max_by(|(_, a), (_, b)| a.total_cmp(b)) {
            lab.report.target(
                &format!("{} {what}, worst query ({number})", self.dataset.title()),
                worst,
                AtMost(limit),
            );
        }
    }

    fn chart(&self, lab: &mut Lab, bars: Vec<(&'static str, f64)>) {
        let title = format!("{}: query time as a multiple of DuckDB's (lower is better)", self.dataset.title());
        lab.report.chart(Bars { title, bars });
    }

    /// Times each layout by `time` and then DuckDB, and reports the table, the chart and the mean's target. Returns the
    /// times of `ao_column` and of DuckDB.
    fn compare(&self, lab: &mut Lab, limit: f64, mut time: impl FnMut(&mut Lab, Layout) -> Vec<f64>) -> [Vec<f64>; 2] {
        let mut times: Vec<_> = self.layouts.iter().map(|&layout| (layout.name, time(lab, layout))).collect();
        times.push(("DuckDB", self.time_duckdb(lab)));
        let (title, ours) = (self.dataset.title(), self.layouts.len() - 1);
        let bars = self.print(lab, &times);
        lab.report.target(&format!("{title} ÷ DuckDB, mean"), bars[ours].1, AtMost(limit));
        self.chart(lab, bars);
        if self.layouts[0] == HEAP {
            self.target_worst(lab, "÷ heap", ratios(&times[ours].1, &times[0].1), 1.0);
        }
        [ours, ours + 1].map(|at| times[at].1.clone())
    }
}

const MEANS: &str = "Means are geometric, with 10 ms added to each time.";

pub fn events(lab: &mut Lab, options: &Options) {
    lab.report.heading("Events queries");
    lab.report.paragraph(MEANS);
    let workload = Workload::new(options.events(), options);
    let [ours, duckdb] = workload.compare(lab, 0.45, |lab, layout| workload.time(lab, layout, ""));
    workload.target_worst(lab, "÷ DuckDB with 10 ms added", damped_ratios(&ours, &duckdb), 2.5);
    workload.target_each(lab, &[2, 3, 13, 17], &ours, &duckdb);
}

pub fn trips(lab: &mut Lab, options: &Options) {
    lab.report.heading("Trips queries");
    lab.report.paragraph(&format!("The table has {} rows. {MEANS}", options.trips));
    let workload = Workload::new(Dataset::Scripted { name: "trips", rows: options.trips }, options);
    workload.compare(lab, 0.7, |lab, layout| workload.time(lab, layout, ""));
}

pub fn reports(lab: &mut Lab, options: &Options) {
    lab.report.heading("Reports");
    lab.report.paragraph(&format!(
        "Windows (1 to 16), `DISTINCT ON`, percentiles and ordered aggregates (19 to 25), the order of text, everyday \
         functions (30 to 41), arrays, `jsonb` and set operations, over {} rows under an English ICU collation. {MEANS}",
        options.activity
    ));
    let workload = Workload::new(Dataset::Scripted { name: "activity", rows: options.activity }, options);
    lab.apart_with("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US' LOCALE 'C.UTF-8'", |lab| {
        let [ours, duckdb] = workload.compare(lab, 0.7, |lab, layout| workload.time(lab, layout, ""));
        workload.target_worst(lab, "÷ DuckDB with 10 ms added", damped_ratios(&ours, &duckdb), 3.0);
    });
}

pub fn low_memory(lab: &mut Lab, options: &Options) {
    lab.report.heading("Events queries at work_mem = 4MB");
    let workload = Workload::new(options.events(), options);
    let [heap, ao_column] = [HEAP, AO_COLUMN].map(|layout| workload.time(lab, layout, "SET work_mem = '4MB'"));
    workload.print(lab, &[("ao_column", ao_column.clone()), ("heap", heap.clone())]);
    workload.target_worst(lab, "÷ heap at work_mem = 4MB", ratios(&ao_column, &heap), 1.0);
}

pub fn small_table(lab: &mut Lab, options: &Options) {
    const ROUNDS: usize = 10;
    lab.report.heading("Events queries on 1,000 rows");
    let workload = Workload::new(Dataset::Scripted { name: "events", rows: 1000 }, options);
    let mut best = LAYOUTS.map(|_| vec![f64::INFINITY; workload.queries.len()]);
    lab.apart(|lab| {
        for _ in 0..ROUNDS {
            for (layout, best) in LAYOUTS.into_iter().zip(&mut best) {
                best.iter_mut().zip(workload.time(lab, layout, "")).for_each(|(best, time)| *best = best.min(time));
            }
        }
    });

    let [heap, ao_row, ao_column] = best;
    let rows = [("ao_row", ratios(&ao_row, &heap)), ("ao_column", ratios(&ao_column, &heap))].map(|(name, ratios)| {
        let figures = [geometric_mean(&ratios), ratios.iter().copied().fold(0.0, f64::max)];
        workload.target_worst(lab, &format!("÷ heap on 1,000 rows of {name}"), ratios, 1.5);
        row(name, figures)
    });
    lab.report.table(&["Time ÷ heap, planning included", "Mean", "Worst"], &rows);
}

pub fn tpch(lab: &mut Lab, options: &Options) {
    lab.report.heading("TPC-H");
    lab.report.paragraph(&format!(
        "{MEANS} PostgreSQL has the primary keys and an index on `lineitem (l_partkey, l_suppkey)`."
    ));
    let workload = Workload::new(options.tpch(), options);
    let mut without_indexes = Vec::new();
    let [ours, duckdb] = workload.compare(lab, 0.7, |lab, layout| {
        if layout == AO_COLUMN {
            without_indexes = workload.time(lab, layout, "SET statement_timeout = '60s'");
        }
        lab.load_indexed(options.tpch(), layout);
        workload.time(lab, layout, "")
    });
    workload.target_each(lab, &[1, 6], &ours, &duckdb);
    lab.report.heading("TPC-H without indexes");
    workload.print(lab, &[("ao_column", without_indexes), ("DuckDB", duckdb)]);
}

pub fn models(lab: &mut Lab, options: &Options) {
    lab.report.heading("Queries of ORMs, BI tools and dbt");
    lab.report.paragraph(&format!(
        "Ten of each, over TPC-H's tables and stacked views. {MEANS} Only heap has indexes, also on foreign keys, \
         and it is stopped after 10 s."
    ));
    let workload = Workload::new(Dataset::Models { scale: options.scale }, options);
    lab.apart(|lab| {
        let [ours, duckdb] = workload.compare(lab, 0.7, |lab, layout| {
            if layout == HEAP { workload.time_heap_with_limit(lab) } else { workload.time(lab, layout, "") }
        });
        workload.target_worst(lab, "÷ DuckDB with 10 ms added", damped_ratios(&ours, &duckdb), 2.5);
    });
}

pub fn tpcds(lab: &mut Lab, options: &Options) {
    const LIMIT: &str = "SET statement_timeout = '60s'";
    if !tpcds::is_installed() {
        return eprintln!("DuckDB's tpcds extension is not installed, so TPC-DS is left out");
    }
    lab.report.heading("TPC-DS");
    lab.report.paragraph(&format!(
        "{MEANS} Heap has the primary keys, and is stopped after 10 s; the answer is then checked against DuckDB's. \
         The three columns after `ao_column`, which has no indexes, each change one thing."
    ));
    let workload = Workload::new(Dataset::Tpcds { scale: options.scale }, options);
    lab.apart(|lab| {
        let mut times = Vec::new();
        if workload.layouts[0] == HEAP {
            times.push((HEAP.name, workload.time_heap_with_limit(lab)));
        }
        let ours = times.len();
        times.push((AO_COLUMN.name, workload.time(lab, AO_COLUMN, LIMIT)));
        times.push(("at 4 MB", workload.time(lab, AO_COLUMN, &format!("{LIMIT}; SET work_mem = '4MB'"))));
        times.push(("without ANALYZE", workload.time(lab, UNANALYZED, LIMIT)));
        lab.load_indexed(workload.dataset, AO_COLUMN);
        times.push(("with keys", workload.time(lab, AO_COLUMN, LIMIT)));
        let duckdb = workload.time_duckdb(lab);
        times.push(("DuckDB", duckdb.clone()));

        let means = workload.print(lab, &times);
        for (at, (name, times)) in times.iter().enumerate().take(times.len() - 1).skip(ours) {
            let (mean, worst) = if at == ours { (0.7, 2.5) } else { (1.0, 5.0) };
            lab.report.target(&format!("TPC-DS {name} ÷ DuckDB, mean"), means[at].1, AtMost(mean));
            workload.target_worst(
                lab,
                &format!("{name} ÷ DuckDB with 10 ms added"),
                damped_ratios(times, &duckdb),
                worst,
            );
        }
        workload.chart(lab, [&means[..=ours], &means[means.len() - 1..]].concat());
    });
}
