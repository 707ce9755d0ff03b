//! Sizes, load times and the writer's memory.

use std::thread;
use std::time::Duration;

use ao_tests::process_kilobytes;

use crate::Options;
use crate::lab::{AO_COLUMN, AO_ROW, HEAP, LAYOUTS, Lab, Layout};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::row;

const ZSTD: Layout = Layout { name: "ao_column_zstd", options: "compresstype=zstd", ..AO_COLUMN };
const LZ4: Layout = Layout { name: "ao_column_lz4", options: "compresstype=lz4", ..AO_COLUMN };
const ZLIB: Layout =
    Layout { name: "ao_column_zlib", options: "compresstype=zlib,compresslevel=5,blocksize=32768", ..AO_COLUMN };

pub fn sizes(lab: &mut Lab, options: &Options) {
    lab.report.heading("Size and load time");
    let mut rows = Vec::new();
    for (dataset, layouts) in [(options.tpch(), &[HEAP, AO_ROW, AO_COLUMN, ZSTD][..]), (options.events(), &LAYOUTS)] {
        let mut measure = |layout| {
            let time = lab.load(dataset, layout);
            (time, dataset.tables().into_iter().map(|(table, _)| lab.bytes(layout, table)).sum())
        };
        let figures: Vec<(f64, f64)> = layouts.iter().copied().map(&mut measure).collect();
        let (heap_time, heap_bytes) = figures[0];
        for (&layout, (time, bytes)) in layouts.iter().zip(figures) {
            let label = format!("{}, {}", dataset.title(), layout.name);
            rows.push(row(&label, [bytes / 1e6, heap_bytes / bytes, time / 1000.0, time / heap_time]));
            if let Some((_, smaller)) =
                [(AO_ROW, 2.5), (AO_COLUMN, 7.0), (ZSTD, 6.5)].iter().find(|(which, _)| *which == layout)
            {
                lab.report.target(&format!("{label}: times smaller than heap"), heap_bytes / bytes, AtLeast(*smaller));
            }
            if [AO_ROW, AO_COLUMN].contains(&layout) {
                lab.report.target(&format!("{label}: COPY ÷ heap"), time / heap_time, AtMost(1.0));
            }
        }
    }
    lab.report.table(&["Tables", "MB", "Times smaller", "COPY, s", "COPY ÷ heap"], &rows);
}

pub fn codecs(lab: &mut Lab, options: &Options) {
    const SEARCH: &str = "SELECT count(*) FROM lineitem WHERE l_comment LIKE '%special%requests%'";
    lab.report.heading("Codecs");
    let queries = options.tpch().queries(options.parameters);
    let rows = [HEAP, AO_COLUMN, LZ4, ZSTD, ZLIB].map(|layout| {
        let load = lab.load_table(options.tpch(), "lineitem", layout);
        let mut session = lab.warm_session(layout, &["lineitem"]);
        let [q1, q6, search] = [&queries[0], &queries[5], SEARCH].map(|sql| lab.time_query(&mut session, layout, sql));
        let label = format!("{} {}", layout.method, layout.options.replace(',', ", "));
        row(label.trim(), [lab.bytes(layout, "lineitem") / 1e6, load / 1000.0, q1, q6, search])
    });
    lab.report.table(&["lineitem", "MB", "COPY, s", "Q1, ms", "Q6, ms", "Text search, ms"], &rows);
}

pub fn partitions(lab: &mut Lab, _: &Options) {
    const CHECK: &str = "SELECT count(*), sum(id), sum(length(note)) FROM fanned";
    lab.report.heading("Writer memory");
    lab.report.paragraph("One statement spreads three million rows evenly over 1,000 partitions.");
    let figures = LAYOUTS.map(|layout| {
        let mut session = lab.session(layout);
        session.run("CREATE TABLE fanned (id bigint, part int, note text) PARTITION BY LIST (part)");
        for part in 0..1000 {
            session.run(&format!("CREATE TABLE fanned_{part} PARTITION OF fanned FOR VALUES IN ({part})"));
        }
        let mut writer = lab.session(layout);
        let pid = writer.pid();
        let idle = private_megabytes(pid);
        let insert = thread::spawn(move || {
            writer.run("INSERT INTO fanned SELECT i, i % 1000, md5(i::text) || md5((-i)::text) FROM (SELECT generate_series(1, 3000000)) s (i)");
        });
        let mut peak = idle;
        while !insert.is_finished() {
            peak = peak.max(private_megabytes(pid));
            thread::sleep(Duration::from_millis(5));
        }
        insert.join().expect("the insert succeeds");
        let outcome = session.try_rows(CHECK);
        lab.check_answer(&mut session, layout, CHECK, outcome);
        session.run("DROP TABLE fanned");
        peak - idle
    });
    let rows: Vec<_> =
        LAYOUTS.iter().zip(figures).map(|(layout, peak)| row(layout.name, [peak, peak - figures[0]])).collect();
    lab.report.table(&["Method", "Peak growth, MB", "Above heap, MB"], &rows);
    // The 64 MB budget, and 32 kB for each partition.
    lab.report.target(
        "Writer memory above heap's, 1,000 partitions, MB",
        figures[1].max(figures[2]) - figures[0],
        AtMost(96.0),
    );
}

/// A process's memory apart from what it shares, or zero once it has ended.
fn private_megabytes(pid: u32) -> f64 {
    process_kilobytes(pid, "RssAnon").unwrap_or(0) as f64 / 1024.0
}
