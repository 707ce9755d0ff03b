//! `jsonb` by column: documents and all that is asked of their paths are as on heap.

use ao_tests::{Database, FORCE_PARALLEL, Twins, quick_or_soak};
use fastrand::Rng;

const FROM_DOCUMENTS: &str = "Paths Computed from Documents";

const KEYS: [&str; 5] = ["a", "b", "é", "0", ""];
const INTEGERS: &str = "0|1|2|-1|7|32768";
const NUMBERS: &str = "1|1.0|1.00|2.5|-0.5|0.000|2147483648|9223372036854775808|1e37|1e-38|1e60|1e-70|1e400";
const STRINGS: &str = r#""a"|"b"|""|"1"|"é"|"true"|"A"|" 7"|"a \"long\" string, of more than twenty-three bytes""#;
const WORDS: &str = "true|false|null";

fn pick<'a>(choices: &'a str, random: &mut Rng) -> &'a str {
    random.choice(choices.split('|').collect::<Vec<_>>()).unwrap()
}

/// `shape` decides which keys and types are usual. `odd_percent` of the choices go against it.
fn json(mut shape: Rng, depth: usize, odd_percent: u32, random: &mut Rng) -> String {
    let is_odd = random.u32(..100) < odd_percent;
    if is_odd {
        shape = random.fork();
    }
    match if depth == 0 && !is_odd { 9 } else { shape.u32(..if depth < 3 { 10 } else { 6 }) } {
        kind @ 0..6 => pick([INTEGERS, INTEGERS, NUMBERS, STRINGS, STRINGS, WORDS][kind as usize], random).to_owned(),
        6 => {
            let elements = (0..random.usize(..4)).map(|_| json(shape.clone(), depth + 1, odd_percent, random));
            format!("[{}]", elements.collect::<Vec<_>>().join(","))
        }
        _ => {
            let keys: Vec<_> = KEYS.iter().filter(|_| shape.u32(..4) > 0).collect();
            let pair = |key| format!("\"{key}\":{}", json(shape.fork(), depth + 1, odd_percent, random));
            let mut pairs: Vec<_> = keys.into_iter().map(pair).collect();
            let rare = if is_odd { random.choice([0, 0, 1, 35]).unwrap() } else { usize::from(depth == 0) };
            pairs.extend((0..rare).map(|_| format!("\"k{}\":{}", random.u32(..9000), random.u32(..))));
            format!("{{{}}}", pairs.join(","))
        }
    }
}

/// An expression of `doc`. `K` is a key, `N` a scalar, `P` a path to a `jsonb` value, and `J` a `jsonpath`'s steps.
const TEMPLATES: &[&str] = &[
    "P",
    "P ->> 'K'",
    "doc #>> '{\"K\",\"K\"}'",
    "doc['K'][0]",
    "P -> 0 ->> 'K'",
    "(P ->> 'K') IS NULL",
    "(doc ->> 'K') >= 'a'",
    "jsonb_typeof(P)",
    "(P)::T",
    "(doc ->> 'K')::T",
    "CASE WHEN jsonb_typeof(doc -> 'a') = 'number' THEN (doc ->> 'a')::T END",
    "CASE WHEN doc -> 'b' = '1' THEN (doc -> 'b')::T END",
    "(doc ->> 'K')::numeric > 1",
    "doc ? 'K'",
    "P ? 'K'",
    "P ?| '{\"K\",k7}'",
    "doc ?& '{\"K\",\"K\"}'",
    "P = 'N'",
    "P @> 'N'",
    "P @> '[N]'",
    "P @> '{}'",
    "doc @> '{\"K\":N}'",
    "doc @> '{\"K\":{\"K\":N},\"K\":[]}'",
    "'{\"K\":[N,{\"K\":N}]}' <@ doc",
    "doc @? '$J'",
    "doc @? 'strict $J'",
    "doc @? '$J ? (@ R N)'",
    "P @? '$ ? (@J R N || exists(@J))'",
    "doc @@ '$J R N'",
    "doc @@ 'N R $J && $J R N'",
    "doc @@ '!($J R N)'",
    "jsonb_path_match(doc, '$J R N')",
    "jsonb_path_exists(doc, 'strict $J')",
    "jsonb_path_query_first(doc, '$J.size() + $J')",
    "jsonb_path_query_array(doc, '$J.** ? (@ R $J)')",
];

fn expression(template: &str, random: &mut Rng) -> String {
    let mut sql = String::new();
    let words = template.split_inclusive(|character: char| !character.is_ascii_uppercase());
    for word in words {
        let (letters, rest) =
            word.split_at(word.find(|character: char| !character.is_ascii_uppercase()).unwrap_or(word.len()));
        sql += &match letters {
            "K" => random.choice(KEYS).unwrap().to_owned(),
            "N" => pick(random.choice([INTEGERS, NUMBERS, STRINGS, WORDS]).unwrap(), random).to_owned(),
            "T" => pick("int2|int4|int8|numeric|float8|boolean", random).to_owned(),
            "R" => pick("==|==|!=|<|>=", random).to_owned(),
            "P" => expression(pick("(doc -> 'K')|(doc -> 'K' -> 'K')|(doc #> '{\"K\"}')|(doc['K'])", random), random),
            "J" => expression(pick(".\"K\"|.\"K\"|.\"K\".\"K\"|.\"K\"[*]", random), random),
            other => other.to_owned(),
        };
        sql += rest;
    }
    sql
}

#[test]
fn generated_documents_and_their_paths_are_as_on_heap() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("SET max_parallel_workers_per_gather = 0");
    for seed in 0..quick_or_soak(4, 100) {
        let random = &mut Rng::with_seed(seed);
        let odd_percent = [0, 2, 15, 50][seed as usize % 4];
        let shapes = [random.fork(), random.fork()];
        let line = |id: usize| match json(shapes[usize::from(seed % 4 > 0 && id > 500)].clone(), 0, odd_percent, random)
        {
            _ if id % 50 == 7 => format!("{id}\t\\N\n"),
            document => format!("{id}\t{}\n", document.replace('\\', "\\\\")),
        };
        twins.heap().run("DROP TABLE IF EXISTS public.source; CREATE TABLE public.source (id int, doc jsonb)");
        twins.heap().copy_in("COPY public.source FROM STDIN", String::from_iter((0..900).map(line)).as_bytes());
        for session in twins.ao() {
            session.run(&format!("SET ao.default_storage_options = '{}'", ["", "blocksize = 8192"][seed as usize % 2]));
        }
        twins.run("DROP TABLE IF EXISTS t; CREATE TABLE t AS TABLE public.source; DELETE FROM t WHERE id % 40 = 3");
        for session in twins.ao() {
            assert_eq!(
                session.lines("SELECT column_name FROM ao.columns('t') WHERE 'paths' = ANY (encodings)"),
                ["doc"]
            );
        }
        let differing =
            "SELECT id FROM t JOIN public.source s USING (id) WHERE NOT record_image_eq(ROW(t.doc), ROW(s.doc))";
        assert!(twins.run(differing).is_empty());

        let mut values = Vec::new();
        for template in TEMPLATES.iter().flat_map(|template| [template; 2]) {
            let value = expression(template, random);
            println!("seed {seed}: {value}");
            if twins.check(&format!("SELECT id, {value} FROM t")).is_ok() {
                let is_boolean = twins.heap().value(&format!("SELECT pg_typeof({value}) FROM t LIMIT 1")) == "boolean";
                let test = if is_boolean { value.clone() } else { format!("({value}) IS NULL") };
                twins.run(&format!("SELECT count(*), sum(id) FROM t WHERE {}({test})", pick("|NOT ", random)));
                values.push(value);
            }
        }
        random.shuffle(&mut values);
        for several in values.chunks(6) {
            twins.run(&format!("SELECT {} FROM t", several.join(", ")));
        }
        twins.ao().iter_mut().for_each(|session| session.run("ALTER TABLE t SET (sortkey = 'id DESC')"));
        twins.run("VACUUM FULL t");
        assert!(twins.run(differing).is_empty());
    }
}

fn load_events(twins: &mut Twins) {
    twins.run(
        "SET max_parallel_workers_per_gather = 0;
         CREATE TABLE t AS SELECT id, jsonb_build_object('n', id, 'kind', 'k' || id % 7, 'day', 'd' || id / 8192,
             'ok', id % 3 = 0, 'price', id % 900 * 0.01, 'user', jsonb_build_object('name', md5(id::text), 'age', id % 80),
             'tags', jsonb_build_array(id % 5)) AS doc FROM generate_series(1, 3 * 8192) id;
         CREATE TABLE few AS SELECT id, 'k' || id AS kind FROM generate_series(1, 100) id; ANALYZE t, few",
    );
    twins.run("VACUUM t");
}

#[test]
fn paths_come_from_their_columns_and_skip_blocks() {
    let database = Database::create();
    let mut twins = database.twins();
    load_events(&mut twins);
    for (sql, skips) in [
        (
            "SELECT doc ->> 'kind', sum((doc ->> 'price')::numeric), max((doc #> '{user,age}')::int) FROM t GROUP BY 1",
            false,
        ),
        (
            "SELECT sum((doc ->> 'n')::int8) FROM t JOIN few ON few.kind = doc ->> 'kind' WHERE (doc['ok'])::boolean",
            false,
        ),
        ("SELECT doc -> 'user' ->> 'name' FROM t WHERE (doc ->> 'n')::int < 10", true),
        ("SELECT count(*) FROM t WHERE doc ->> 'day' = 'd1'", true),
        (r#"SELECT count(*) FROM t WHERE doc @> '{"day": "d2", "tags": [3]}'"#, true),
        ("SELECT count(*) FROM t WHERE doc @? '$.n ? (@ > 24000)'", true),
        ("SELECT count(*) FROM t WHERE doc @@ '$.user.age > 100'", true),
        ("SELECT count(*) FROM t WHERE NOT doc ? 'kind'", true),
    ] {
        twins.run_with_node("AoScan", sql);
        for session in twins.ao() {
            let plan = session.explain_analyze(sql);
            assert_eq!((plan.total(FROM_DOCUMENTS), plan.total("Blocks Skipped") > 0), (0, skips), "{sql}\n{plan}");
        }
    }
    let pruned = "SELECT doc #> '{tags,0}', doc ->> 'kind', (doc ->> 'n')::int FROM t WHERE id < 10";
    twins.run_with_node("AoScan", pruned);
    assert_eq!(twins.ao_column().explain_analyze(pruned).total(FROM_DOCUMENTS), 9);
    twins.run("ALTER TABLE t ALTER id TYPE int8");
    twins.run("SELECT sum(id * hashtext(doc::text)), sum(id * (doc ->> 'n')::int) FROM t");
    let rare = "SELECT count(doc -> 'rare') FROM t";
    assert_eq!(twins.ao_column().explain_analyze(rare).total(FROM_DOCUMENTS), 3 * 8192);
}

#[test]
fn repeated_documents_are_not_computed_row_by_row() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("SET max_parallel_workers_per_gather = 0");
    for size in ["id % 5000", "id % 100", "CASE WHEN id > 3 * 8192 THEN id ELSE id % 100 END"] {
        twins.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t AS
             SELECT nullif(jsonb_build_object('kind', 'k' || id % 20, 'size', {size}), '{{\"kind\": \"k1\", \"size\": 1}}') AS doc
             FROM generate_series(1, 3 * 8192 + 600) id"
        ));
        let sql = "SELECT doc ->> 'kind', sum((doc -> 'size')::int) FROM t GROUP BY 1";
        twins.run(sql);
        twins.run("SELECT count(doc), sum(hashtext(doc::text)) FROM t");
        let plan = twins.ao_column().explain_analyze(sql);
        assert!(plan.total("Row-by-Row Evaluations") < 1000, "{size}\n{plan}");
    }
}

#[test]
fn paths_pass_through_joins_partitions_changes_and_the_tail() {
    let database = Database::create();
    let mut twins = database.twins();
    load_events(&mut twins);
    twins.run(
        r#"INSERT INTO t VALUES (-1, '{"n": "12", "kind": 5}'), (-2, '[1]'), (-3, NULL); CREATE INDEX ON t (id);
         CREATE TABLE parted (id int, doc jsonb) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF parted FOR VALUES FROM (-9) TO (900);
         CREATE TABLE high PARTITION OF parted DEFAULT USING heap;
         INSERT INTO parted SELECT * FROM t WHERE id < 1500;
         ALTER TABLE few ADD doc jsonb DEFAULT '{"n": 3}'; ANALYZE parted"#,
    );
    for settings in ["SET enable_nestloop = off", FORCE_PARALLEL] {
        twins.run(settings);
        for sql in [
            "SELECT doc ->> 'kind', sum((doc ->> 'n')::int) FROM parted GROUP BY 1",
            "SELECT few.id, p.doc ? 'ok', p.doc, few.doc -> 'n' FROM few LEFT JOIN parted p ON p.id = few.id * 20",
            "SELECT a.doc -> 'user', b.doc ->> 'n' FROM parted a FULL JOIN few b ON a.doc ->> 'n' = b.doc ->> 'n'",
            "SELECT tag, count(doc ->> 'ok') FROM t, jsonb_array_elements(doc -> 'tags') tag GROUP BY 1",
            "SELECT doc, doc ->> 'kind' FROM t ORDER BY (doc ->> 'n')::int DESC NULLS LAST LIMIT 3",
            "SELECT id, (SELECT count(*) FROM parted p WHERE p.doc ->> 'kind' = few.kind) FROM few WHERE id < 9",
            "SELECT doc FROM t WHERE id IN (5, 9000, -1)",
            "SELECT (doc ->> 'kind')::int FROM t WHERE id < 0 OR id > 24575",
        ] {
            _ = twins.check(sql).inspect_err(|error| assert_eq!(error.code, "22P02", "{sql}"));
        }
    }
    twins.run("UPDATE t SET doc = doc - 'user' WHERE doc @> '{\"kind\": \"k3\"}' AND (doc ->> 'n')::int < 4000");
    twins.run("DELETE FROM t WHERE doc #>> '{user,age}' = '7'");
    twins.run("SELECT count(*), count(doc -> 'user'), sum(hashtext(doc::text)) FROM t");
}

#[test]
fn very_large_and_very_deep_documents_come_back() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        r#"CREATE TABLE t AS SELECT id, CASE id WHEN 400 THEN (SELECT jsonb_object_agg('k' || k, k) FROM generate_series(1, 200000) k)
             ELSE (repeat('{"a":', id % 30) || id || repeat('}', id % 30))::jsonb END AS doc FROM generate_series(1, 900) id"#,
    );
    twins.run("SELECT id, md5(doc::text), doc ->> 'k77', doc #> '{a,a,a}', doc #>> '{a,a,a,a,a,a,a,a,a,a}' FROM t");
}

#[test]
fn quotients_are_stored_as_integers() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS SELECT id, (cents / 100.0)::numeric(12,2) AS declared, cents / 100.0 AS quotient,
             nullif(cents, 5) / 7.0 AS endless, cents * 1e31 + id AS vast
         FROM generate_series(1, 20000) id, LATERAL (SELECT hashint4(id) % 1000000) drawn (cents)",
    );
    twins.run("SELECT * FROM t");
    twins.run("SELECT sum(quotient), avg(endless), sum(vast), min(endless), max(vast), sum(quotient * 3) FROM t");
    twins.run("SELECT id FROM t WHERE endless >= (SELECT max(endless) FROM t) OR vast < -9.99e36 OR quotient = 0.5");
    for session in twins.ao() {
        assert_eq!(session.number("SELECT count(*) FROM ao.columns('t') WHERE 'scaled' = ANY (encodings)"), 4);
        let mut bytes =
            |name| session.number(&format!("SELECT stored_bytes FROM ao.columns('t') WHERE column_name = '{name}'"));
        assert!(bytes("quotient") < bytes("declared") * 6 / 5);
    }
}
