//! `UPDATE`, `DELETE`, `MERGE` and row locks, with joins, on a table that is made for the case; and queries whose rows
//! are stored.

use super::case::{Statement, Step};
use super::data::COLUMNS;
use super::expressions::{Generator, Hazard};
use super::sources::Source;

/// Each ties the target `#` to a source `?`, and says whether a target row then meets one id at most.
const JOINS: &[(&str, bool)] = &[
    ("#.id = ?.id", true),
    ("#.k = ?.id", true),
    ("#.id BETWEEN ?.id * 5 AND ?.id * 5 + 1", true),
    ("#.id BETWEEN ?.id * 5 AND ?.id * 5 + 1", true),
    ("#.id = ?.k", false),
];

/// What a change did.
pub fn inspect_target() -> [Step; 2] {
    ["SELECT * FROM target WHERE mine + theirs > 0", "SELECT count(*), sum(id) FROM target"]
        .map(|sql| Step::unordered(sql.into()))
}

impl Generator {
    /// The table `target`. Its ids count from 1, and a serial scan returns them in order on every method.
    pub fn target(&mut self) -> Source {
        let mut names = vec!["k"];
        names.extend((0..4).map(|_| COLUMNS[self.choices.below(COLUMNS.len())].name));
        names.sort_unstable();
        names.dedup();
        let rows = format!(
            "SELECT * FROM (SELECT row_number() OVER (ORDER BY id)::int AS id, {}, 0 AS mine, 0 AS theirs, '' AS note FROM {}) r",
            names.join(", "),
            if self.choices.percent(30) { "large WHERE id < 3000" } else { "medium" }
        );
        let mut fixtures = vec!["DROP TABLE IF EXISTS target".to_owned()];
        if self.choices.percent(40) {
            self.reads_partitions = true;
            fixtures.push(format!("CREATE TABLE model USING heap AS {rows}"));
            fixtures.push("CREATE TABLE target (LIKE model) PARTITION BY RANGE (id)".into());
            for (low, high) in [(0, 150), (150, 400), (400, 1_000_000)] {
                let method = self.choices.pick(&["", "", "", " USING heap"]);
                fixtures.push(format!(
                    "CREATE TABLE target_{low}{method} AS SELECT * FROM model WHERE id >= {low} AND id < {high}; \
                     ALTER TABLE target ATTACH PARTITION target_{low} FOR VALUES FROM ({low}) TO ({high})"
                ));
            }
            fixtures.push("DROP TABLE model".into());
        } else {
            fixtures.push(format!("CREATE TABLE target AS {rows}"));
        }
        fixtures.extend(self.choices.percent(80).then(|| "ANALYZE target".into()));
        self.case.fixtures = fixtures;
        let mut source = Source::like_table("target".into(), "target");
        source.scope.retain(|value| value.column.is_none_or(|column| names.contains(&column.name)));
        source
    }

    pub fn change(&mut self) -> Vec<Step> {
        let target = self.target();
        let wants_index = self.choices.percent(20);
        let statement = Statement::unordered(self.changing_statement(&target));
        let is_contended = self.choices.percent(60);
        // PostgreSQL itself loses a row that it checks again by an index scan for each arm of a union.
        if wants_index && !(is_contended && statement.sql.contains("UNION ALL")) {
            self.case.fixtures.push("CREATE INDEX ON target (id)".into());
        }
        let step = if is_contended {
            // A row is checked again with the source row that it first met, which the plan chooses. So the rival
            // leaves alone what the join reads.
            let rival = self.choices.pick(&[
                "UPDATE target SET theirs = theirs + 1",
                "UPDATE target SET theirs = 2",
                "DELETE FROM target",
            ]);
            let rows = self.choices.pick(&["id % 3 = 1", "id = 25", "id < 300"]);
            Step::Contend { rival: format!("{rival} WHERE {rows}"), statement }
        } else {
            Step::Run(statement)
        };
        [step].into_iter().chain(inspect_target()).collect()
    }

    /// A query's rows in a new table, and then once more.
    pub fn stored_rows(&mut self) -> Vec<Step> {
        let select = self.with_hazard(Hazard::None, |generator| {
            let source = generator.source(1);
            let filter = generator.filter(&source);
            let values = generator.several(1, 5, |generator| generator.any_value(&source.scope));
            let outputs = values.iter().enumerate().map(|(at, value)| format!("{} AS c{at}", value.sql));
            format!("SELECT {} FROM {}{filter}", Vec::from_iter(outputs).join(", "), source.sql)
        });
        let index =
            self.choices.pick(&["", "", "CREATE INDEX ON stored (c0);", "CREATE INDEX ON stored ((c0 IS NULL));"]);
        [
            format!("CREATE TABLE stored AS {select}"),
            format!("{index} INSERT INTO stored {select}"),
            "TABLE stored".into(),
            "SET LOCAL enable_seqscan = off; SELECT count(*) FROM stored WHERE c0 IS NOT NULL".into(),
        ]
        .map(Step::unordered)
        .into()
    }

    fn changing_statement(&mut self, target: &Source) -> String {
        let (join, has_one_partner) = self.choices.pick(JOINS);
        let (source, has_unique_ids) = self.source_of_changes(join.contains("BETWEEN"));
        let is_one_to_one = has_one_partner && has_unique_ids;
        let source_id = &source.identity[0].sql;
        let both = [&target.scope[..], &source.scope].concat();
        let mut join = join.replace('#', "target").replace("?.", source_id.trim_end_matches("id"));
        if self.choices.percent(30) {
            join += &format!(" AND {}", self.condition(&both));
        }
        let own = match self.choices.below(4) {
            0 | 1 => "true".into(),
            2 => "target.theirs < 2".into(),
            _ => self.condition(&target.scope),
        };
        let kind = self.choices.below(9);
        let note = self.any_value(if is_one_to_one && kind != 3 { &both } else { &target.scope }).sql;
        let moving = self.choices.pick(&["", "", "", ", id = target.id + 200"]);
        let set = format!("SET mine = target.mine + 1 + target.theirs, note = {note}::text{moving}");
        // Rows that are not returned are written in batches.
        let (from, returning) =
            (&source.sql, self.choices.pick(&["", "", "RETURNING target.id, target.mine, target.theirs"]));
        match kind {
            3 => {
                let negation = self.choices.pick(&["", "NOT "]);
                format!(
                    "UPDATE target {set} WHERE {own} AND {negation}EXISTS (SELECT FROM {from} WHERE {join}) {returning}"
                )
            }
            4 => format!("DELETE FROM target USING {from} WHERE {join} AND {own} {returning}"),
            5 => format!("DELETE FROM target WHERE {own} AND {}", self.condition(&target.scope)),
            6 => {
                let lock = self.choices.pick(&["UPDATE", "SHARE", "NO KEY UPDATE"]);
                format!(
                    "SELECT target.id, target.theirs FROM target JOIN {from} ON {join} WHERE {own} FOR {lock} OF target"
                )
            }
            7.. if is_one_to_one => {
                let insert =
                    format!("WHEN NOT MATCHED THEN INSERT (id, mine, theirs) VALUES ({source_id} + 10000, 1, 0)");
                let rest = self.choices.pick(&["", "WHEN MATCHED THEN DELETE", &insert]);
                format!("MERGE INTO target USING {from} ON {join} WHEN MATCHED AND {own} THEN UPDATE {set} {rest}")
            }
            _ => format!("UPDATE target {set} FROM {from} WHERE {join} AND {own} {returning}"),
        }
    }

    /// The source, and whether its ids are unique.
    fn source_of_changes(&mut self, must_be_small: bool) -> (Source, bool) {
        let names: &[&str] =
            if must_be_small { &["small", "on_heap"] } else { &["small", "on_heap", "medium", "parted", "secured"] };
        let (first, second, alias) = (self.choices.pick(names), self.choices.pick(names), self.alias());
        let (sql, has_unique_ids) = match self.choices.below(6) {
            0 | 1 => return (self.table(names), true),
            2 => (format!("SELECT * FROM {first} WHERE id < 4 UNION ALL SELECT * FROM {second} WHERE id >= 4"), true),
            3 | 4 => (format!("TABLE {first} UNION ALL TABLE {second}"), false),
            _ => (format!("SELECT * FROM {first} ORDER BY id LIMIT 30"), true),
        };
        (Source::like_table(format!("({sql}) {alias}"), &alias), has_unique_ids)
    }
}
