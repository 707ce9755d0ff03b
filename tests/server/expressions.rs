//! Each kernel against heap: on ordinary values, where it must not decline, and on the extremes of every type.

use ao_tests::{Database, Twins};

/// Ordinary rows have `odd = 0`. Each other value of `odd` marks a few ordinary rows and one pair of extremes.
const TABLE: &str = r"
    CREATE TABLE t AS
    SELECT i AS id, 0 AS odd, nullif(i % 200 - 100, 7)::int2 AS s, nullif(i * 37 % 20001 - 10000, 37)::int4 AS a,
           (i % 89 + 1)::int4 AS b, nullif(i::int8 * 1234567, 1234567) AS l, nullif(i % 64 / 4.0 - 3, 2)::float4 AS r,
           (i * 0.37 - 300.01)::float8 AS f, (i % 31 + 0.5)::float8 AS g,
           nullif(i * 13 % 100000 / 100.0 - 200, 3.06)::numeric(12, 2) AS n, round(i % 997 / 7.0 + 1, i % 4) AS m,
           (i * 1234567890123456789.123)::numeric AS w, nullif(i % 3, 2) = 0 AS yes,
           (ARRAY['red', 'Straße', 'ПОИСК it', '', ' a/b//c ', 'IRIS', '50%_', NULL])[i % 8 + 1] AS word,
           nullif(md5(i::text), md5('9')) || '/é' || i % 10 || ' Z' AS line,
           (ARRAY['x', 'x ', 'y', E'x\t', 'éé', NULL])[i % 6 + 1]::char(4) AS c, md5((i % 500)::text)::uuid AS u,
           nullif(date '1995-12-20' + i * 7 % 12000, '1996-01-03') AS d,
           timestamp '2009-12-28' + i * interval '17 h 43 min 11.123456 s' AS ts,
           CASE WHEN i % 11 > 0 THEN timestamptz '2018-02-17 00:00+00' + i % 1000 * interval '59 min 1.5 s'
                                     + i / 1000 * interval '245 days' END AS tz
    FROM generate_series(1, 3000) i;
    INSERT INTO t
    SELECT -k, k, ('{32767,-32768,0,-1}'::int2[])[k % 4 + 1], ('{2147483647,-2147483648,0,-1,46341}'::int4[])[k % 5 + 1],
           ('{0,-1,2147483647}'::int4[])[k % 3 + 1],
           ('{9223372036854775807,-9223372036854775808,4294967296,0}'::int8[])[k % 4 + 1],
           ('{NaN,Infinity,3e38,1e-40,-0}'::float4[])[k % 5 + 1],
           ('{NaN,-Infinity,1e308,1e-310,-0,2147483647.5,9.3e18}'::float8[])[k % 7 + 1],
           ('{0,NaN,1e308,Infinity}'::float8[])[k % 4 + 1], ('{NaN,9999999999.99,0,-0.5}'::numeric[])[k % 4 + 1],
           ('{0.000,Infinity,1e-40,1e60,-2147483648.5}'::numeric[])[k % 5 + 1],
           ('{170141183460469231731687303715884105727,-1e37,9223372036854775808}'::numeric[])[k % 3 + 1], NULL,
           ('{İ,ǅ,%,\\}'::text[])[k % 4 + 1], repeat('é/', k * 50), '', NULL,
           ('{infinity,-infinity,4714-11-24 BC,5874897-12-31,0001-01-01,2024-02-29}'::date[])[k % 6 + 1],
           ('{infinity,4714-11-24 BC,294276-12-31,0020-01-01,2024-01-31}'::timestamp[])[k % 5 + 1],
           ('{-infinity,294276-12-30,0001-01-01 BC,1883-11-18 17:00Z,2011-12-30 09:59Z,2400-03-12 07:00Z,0020-01-01}'
                ::timestamptz[])[k % 7 + 1]
    FROM generate_series(1, 20) k;
    UPDATE t SET odd = id / 3 WHERE id BETWEEN 3 AND 62;
    CREATE FUNCTION outcome(expression text, odd int) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE result text;
    BEGIN
        EXECUTE format('SELECT array_agg(v ORDER BY id) FROM (SELECT id, %s AS v FROM t WHERE odd = %s OFFSET 0) r',
                       expression, odd) INTO result;
        RETURN result;
    -- Casting NaN or infinity to an integer counts as an unsupported feature. Any other error fails the test.
    EXCEPTION WHEN data_exception OR feature_not_supported THEN RETURN format('ERROR %s: %s', SQLSTATE, SQLERRM);
    END $$";

fn load(twins: &mut Twins) {
    twins.run(TABLE);
    twins.run("CREATE TABLE plain AS SELECT * FROM t WHERE odd = 0 ORDER BY id");
}

/// `expressions` are separated by semicolons.
fn check_kernels(twins: &mut Twins, expressions: &str) {
    for expression in expressions.split(';').map(str::trim) {
        let sql = format!("SELECT id, {expression} FROM plain");
        twins.run(&sql);
        let scan = twins.ao_column().explain_analyze(&sql).node("AoScan");
        assert!(scan["Row by Row"].is_null() && scan["Row-by-Row Evaluations"].is_null(), "{expression}\n{scan}");
        let outcomes = twins.run(&format!(
            "SELECT outcome($e${expression}$e$, k), k, $e${expression}$e$ FROM generate_series(1, 20) k"
        ));
        let has_values = outcomes.iter().any(|row| row[0].as_ref().is_some_and(|outcome| outcome.starts_with('{')));
        assert!(has_values, "{expression} gives no value for any of the extremes: {outcomes:?}");
    }
}

fn with_table(test: impl FnOnce(&mut Twins)) {
    let database = Database::create();
    let mut twins = database.twins();
    load(&mut twins);
    test(&mut twins);
}

#[test]
fn integers_and_floats() {
    with_table(|twins| {
        check_kernels(
            twins,
            "s + s; s * 100::int2; a + b; 5 - a; a * b; l * b; l - a; l + l; a / b; a % b; l / -7; -a; abs(l); -s; a & b;
             l # 255; s::int8; a::int2; (l / 9)::int4; a::text; yes::int; a::bool; r + r; r * r; r / 3::real; r - f; f * g;
             f / g; 1 / g; -f; abs(r); round(f); ceil(f); floor(g); trunc(f); sqrt(g); ln(g); log(g); f::real; a::float8;
             l::float8; l::real; g::int4; f::int8; r::int2; a * f; power(g, 2); power(f, 3); g ^ -0.5;
             power(g, f / 100); exp(g); exp(f / 10); sin(f); cos(f); tan(f); atan(f); asin(1 / (g + 1)); acos(1 / (g + 1));
             radians(f); degrees(f)",
        );
    });
}

#[test]
fn numerics() {
    with_table(|twins| {
        check_kernels(
            twins,
            "n + m; n - 0.125; 1 - m; n * m; n * (1 - m) * (1 + n); w + n; w * n; l * 1000000.123456 * n; n / m; m / 3;
             a * 8.0 / 1000; n / 0.25; n / -1024; l / 100.0; 10 / m; n % m; -m; abs(n); round(n); round(m, 1); round(n, 5);
             trunc(n, 1); ceil(n); floor(n); floor(w); m::numeric(9, 1); n::int4; m::int2; n::float8; w::float8; a::numeric;
             f::numeric; r::numeric; (g / 7e9)::numeric; (f * 1e17)::numeric; (r / 3::real)::numeric",
        );
    });
}

#[test]
fn comparisons_and_logic() {
    with_table(|twins| {
        check_kernels(
            twins,
            "s < l; a = b; a <> 74; 5 >= s; l > 9e9; r = 0; r < f; f >= g; f > 'NaN'; n <= m; n = 8.000; m = 1; w > n;
             d < ts; ts <= d; d = timestamp '1996-01-10'; d > timestamp '2001-01-01 12:00'; word = 'red'; line <> word;
             word < 'b' COLLATE \"C\"; c = 'x'; c < 'x!' COLLATE \"C\"; u > '80000000-0000-0000-0000-000000000000';
             yes AND s > 0; yes OR s > 0 OR word = ''; NOT yes; yes IS NOT TRUE; yes IS FALSE; yes IS UNKNOWN; s IS NULL;
             word IS NOT NULL; s IS DISTINCT FROM a; word IS NOT DISTINCT FROM line; s IN (1, 2); s NOT IN (1, NULL);
             s IN (1, 2, 3, 5, 8, 13, NULL); l IN (0, 1, 2, 3, 2469134, 9000000000); m IN (1, 2.00, 2.43); g IN (0, 1.5, 'NaN');
             word IN ('red', ''); c IN ('x ', 'éé'); s = ANY ('{}'); s <> ALL ('{}'); s > ALL ('{1,5}'); s < ANY ('{1,NULL}');
             line LIKE ANY ('{a%,%1 Z}'); b <> 1 AND 100 / (b - 1) > 3; b = 1 OR 100 / (b - 1) > 3",
        );
    });
}

#[test]
fn choices() {
    with_table(|twins| {
        check_kernels(
            twins,
            "CASE WHEN f < 10 THEN 'low' WHEN s < 30 THEN 'mid' END; CASE WHEN yes THEN 1 ELSE 0 END;
             CASE WHEN yes THEN 1.50 ELSE 2 END; CASE WHEN s = 0 THEN 0 ELSE 100 / s END; CASE WHEN yes THEN n * m ELSE 0 END;
             CASE s WHEN 1 THEN word WHEN 2 THEN line ELSE 'other' END; CASE word WHEN 'red' THEN w WHEN '' THEN m END;
             coalesce(n, 0); coalesce(word, line, '?'); coalesce(s, a / b); nullif(word, ''); nullif(s, b); a / nullif(s, 0);
             greatest(s, a, 5); least(n, m); greatest(f, g); least(d, '2000-01-01')",
        );
    });
}

#[test]
fn strings() {
    with_table(|twins| {
        let expressions = r"length(#); octet_length(#); substr(#, 2, 3); substring(# FROM 34); substr(#, -1, 4); left(#, 3);
             left(#, -4); right(#, 5); right(#, -1); split_part(#, '/', 2); split_part(#, '/', -1); split_part(#, '//', 1);
             strpos(#, 'e'); starts_with(#, 'a'); replace(#, '/', '--'); # || word; btrim(#); ltrim(#); rtrim(#); lower(#);
             upper(#); # LIKE '%a%'; # NOT LIKE '_t%'; # LIKE '%é_ Z'; # LIKE '50\%\_'; # LIKE '%a%b_c%'; # ILIKE '%и%';
             # NOT ILIKE '%i%'; # ILIKE '%É1 z'";
        for text in ["word", "line", "(word COLLATE \"tr-x-icu\")", "(line COLLATE \"en-x-icu\")"] {
            check_kernels(twins, &expressions.replace('#', text));
        }
        check_kernels(twins, "length(c); c::text; c LIKE 'x%'");
    });
}

#[test]
fn dates_and_times() {
    with_table(|twins| {
        check_kernels(
            twins,
            "d + b; d - 30; d - date '2000-03-01'; d + interval '1 month'; ts - interval '1 year 3 days 4 h'; d::timestamp;
             ts::date; ts - timestamp '2015-01-01'; date_bin('15 min', ts, '2001-01-01 00:05'); extract(year FROM d);
             extract(week FROM d); extract(epoch FROM d); date_part('doy', d); tz AT TIME ZONE 'Asia/Kathmandu';
             ts AT TIME ZONE 'America/New_York'; date_trunc('day', tz, 'America/Sao_Paulo'); ts::time",
        );
        check_kernels(
            twins,
            &"# > '1 mon'; # = '-4 days -24 hours'; # <= tz - '2018-03-01'; # IN ('0', '720 hours'); extract(epoch FROM #);
              date_part('epoch', #)"
                .replace('#', "(ts - '2012-01-01')"),
        );
        for unit in ["second", "minute", "hour", "day", "week", "month", "quarter", "year"] {
            check_kernels(
                twins,
                &format!("date_trunc('{unit}', ts); extract({unit} FROM ts); date_part('{unit}', ts)"),
            );
        }
        for zone in ["UTC", "America/Sao_Paulo", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia"] {
            twins.run(&format!("SET TimeZone = '{zone}'"));
            check_kernels(
                twins,
                "date_trunc('hour', tz); date_trunc('day', tz); date_trunc('week', tz); date_trunc('month', d); tz::date;
                 tz::timestamp; ts::timestamptz; tz + interval '1 day'; tz - interval '1 month 2 h'; extract(hour FROM tz);
                 extract(dow FROM tz); extract(isodow FROM tz); extract(isoyear FROM tz); date_part('epoch', tz);
                 tz::time",
            );
        }
    });
}

#[test]
fn casts_and_formats() {
    with_table(|twins| {
        check_kernels(
            twins,
            r"concat(s, '-', n, yes, c, word, d, u); concat_ws(', ', f, r, ts, tz, NULL, line); format('%s/%s', a, word);
              md5(coalesce(a::text, '_null_') || '-' || coalesce(d::text, '_null_')); lpad(b::text, 5, '0'); rpad(word, 4);
              l::text::int8; a::text::int; m::text::numeric; g::text::float8; u::text::uuid; d::text::date; ts::text::timestamp;
              tz::text::timestamptz; to_char(d, 'YYYY-MM'); to_char(ts, 'Dy HH24'); to_char(tz, 'YYYY-MM-DD HH24:MI');
              to_timestamp(floor(extract(epoch FROM tz) / 300) * 300); width_bucket(f, -100, 500, 20); sqrt(m);
              width_bucket(n, 0, -150.5, 7); age(ts, '2012-01-31'); extract(month FROM age(tz, ts)); make_date(2000 + b, 2, 28);
              ts + b * interval '1 day'; tz - interval '1 mon 1 h' * (b % 3); tz >= d; ts < tz; substr(line, b % 7, b % 5)",
        );
        for setting in ["SET DateStyle = 'SQL, DMY'", "SET extra_float_digits = -3"] {
            twins.run(setting);
            twins.run("SELECT d::text, tz::text, (f / 7)::text, concat(ts, r / 3::real) FROM plain");
        }
    });
}

#[test]
fn arrays_and_jsonb() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS
         SELECT i, nullif(i % 5, 4) AS k, (ARRAY[i % 3, nullif(i % 7, 2), -i % 4]::int2[])[1:nullif(i % 5, 4)] AS small,
                ARRAY[i, 2]::int8[] AS big, ARRAY[i / 8.0, NULL] AS prices, ARRAY[i % 4 / 2.0, 1]::real[] AS floats,
                ARRAY[md5(i::text)::uuid, NULL] AS ids, ARRAY[i % 2 = 0, true] AS flags,
                (SELECT jsonb_object_agg('k' || j, CASE j % 3 WHEN 0 THEN to_jsonb(i * j) WHEN 1 THEN to_jsonb('v' || j)
                                                   ELSE jsonb_build_array(j) END) FROM generate_series(1, i % 50) j) AS doc
         FROM generate_series(1, 3000) i",
    );
    for expression in "small[2]; small[k]; big[1]; prices[k]; floats[1]; ids[1]; flags[k]; cardinality(small); k = ANY (small);
         1 <> ALL (small); i > ALL (big); 1 = ANY (prices); small @> '{1,1}'; small && '{2,NULL,-3}'; floats @> '{0.5}';
         doc ->> 'k40'; doc -> 'k3'; doc -> 'k35' ->> 0; (doc ->> 'k9')::int; doc #>> '{k2,0}'; doc ? 'k33'; (doc -> 'k6')::numeric;
         (string_to_array(i::text, '1'))[2]; (regexp_match(i::text, '([1-9])(0)?'))[2]"
        .split(';')
    {
        let sql = format!("SELECT i, {expression} FROM t");
        twins.run(&sql);
        let scan = twins.ao_column().explain_analyze(&sql).node("AoScan");
        assert!(scan["Row by Row"].is_null() && scan["Row-by-Row Evaluations"].is_null(), "{expression}\n{scan}");
    }
}

#[test]
fn daylight_saving_goes_on_past_a_zones_table_of_changes() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS SELECT timestamptz '2024-01-01' + i * interval '100 days' AS tz FROM generate_series(1, 4000) i;
         SET TimeZone = 'Australia/Lord_Howe'",
    );
    twins.run_with_node("AoScan", "SELECT tz::timestamp, date_trunc('week', tz) FROM t");
}

#[test]
fn what_has_no_kernel_runs_once_for_each_entry() {
    with_table(|twins| {
        let sql = "SELECT initcap(word), count(*) FROM plain WHERE word ~ '(?=r)' OR word < 'b' COLLATE \"en-x-icu\" GROUP BY 1";
        twins.run(sql);
        let scan = twins.ao_column().explain_analyze(sql).node("AoScan");
        assert_eq!(scan["Row by Row"].as_array().unwrap().len(), 3, "{scan}");
        assert!(scan.number("Row-by-Row Evaluations") <= 3 * 9, "{scan}");
    });
}

#[test]
fn only_rows_that_heap_would_evaluate_raise_errors() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS SELECT i, CASE WHEN i % 5000 = 0 THEN 'x' ELSE (i % 9)::text END AS digits
         FROM generate_series(1, 20000) i;
         CREATE SEQUENCE s",
    );
    for sql in [
        "SELECT 1 / (i - 20) FROM t WHERE i > 0 LIMIT 19",
        "SELECT i FROM t WHERE 1 / (i - 20) = 0 LIMIT 5",
        "SELECT digits::int FROM t LIMIT 4999",
        "SELECT EXISTS (SELECT FROM t WHERE digits::int = 3)",
        "SELECT sum(digits::int) FROM t WHERE i % 5000 > 0",
        "SELECT sum(CASE WHEN i < 0 THEN (SELECT i FROM t) END) FROM t",
        "SELECT count(*) FROM t WHERE i < 5000 AND CASE WHEN digits = 'x' THEN (SELECT i > 0 FROM t) ELSE true END",
        "SELECT nextval('s'), currval('s') FROM t WHERE i > 0 LIMIT 3",
        "SELECT sum(a - b), nextval('s') FROM (SELECT nextval('s') AS a, currval('s') AS b FROM t) r",
    ] {
        twins.run_with_node("AoScan", sql);
    }
    for sql in [
        "SELECT 1 / (i - 20) FROM t WHERE i > 0 LIMIT 20",
        "SELECT sum(digits::int) FROM t",
        "SELECT sum(i * 200000) FROM t",
    ] {
        assert!(twins.check(sql).is_err(), "{sql}");
    }
}

#[test]
fn text_that_is_not_valid_is_left_to_postgresql() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.heap().run("CREATE CAST (bytea AS text) WITHOUT FUNCTION; CREATE CAST (text AS bytea) WITHOUT FUNCTION");
    twins.run(
        r"CREATE TABLE t AS
          SELECT i % 6 AS kind,
                 ('{\\x61c3a9,\\x6361c3,\\xa96162,\\x61c3a9006263,\\x61c3006263,\\x61e28062}'::bytea[])[i % 6 + 1]::text AS v
          FROM generate_series(1, 6000) i",
    );
    for expression in [
        "length(v)",
        "substring(v, 2, 2)::bytea",
        "substring(v, 4)::bytea",
        "left(v, -1)::bytea",
        "right(v, 2)::bytea",
        "btrim(v)::bytea",
        "strpos(v, 'b')",
        "starts_with(v, 'caa')",
        "upper(v COLLATE \"C\")::bytea",
        "v LIKE '%___'",
        "substring(v FROM 'a(.)')::bytea",
        "concat(v, 1)::bytea",
        "reverse(v)::bytea",
    ] {
        for kind in 0..6 {
            _ = twins.check(&format!("SELECT {expression}, count(*) FROM t WHERE kind = {kind} GROUP BY 1"));
        }
    }
    // The dictionary still holds the other values.
    twins.run("DELETE FROM t WHERE kind > 0");
    twins.run("SELECT count(*) FROM t WHERE length(v) = 2");
}

#[test]
fn what_has_no_kernel_runs_once_for_each_integer_of_a_narrow_range() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS
         SELECT date '2025-01-01' + nullif(hashint4(i) & 1023, 5) AS day, (hashint4(i) & 255) + i / 10000 * 50000 AS drifting
         FROM generate_series(1, 60000) i;
         SET max_parallel_workers_per_gather = 0",
    );
    for sql in [
        "SELECT to_char(day, 'YYYY-RM'), count(*) FROM t GROUP BY 1",
        "SELECT count(*) FROM t WHERE coalesce(to_char(day, 'DDth'), '01st') = '01st'",
        "SELECT to_hex(drifting), count(*) FROM t GROUP BY 1",
    ] {
        twins.run(sql);
        let evaluations = twins.ao_column().explain_analyze(sql).total("Row-by-Row Evaluations");
        assert!((1..20_000).contains(&evaluations), "{sql}: {evaluations}");
    }
}
