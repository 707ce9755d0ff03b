-- One query a line. Each must run on the aggregate node, and return heap's rows.
SELECT count(*), count(g), count(t), sum(i2), sum(i4), sum(i8), sum(f4), sum(f8), sum(price), sum(mixed) FROM m
SELECT g, avg(i2), avg(i4), avg(i8), avg(f4), avg(f8), avg(price), avg(mixed), sum(mixed) FROM m GROUP BY g
SELECT run, min(i2), max(i8), min(f4), max(f8), min(price), max(mixed) + 0.0000, min(d), max(ts), min(ts::time) FROM m GROUP BY 1
SELECT g, var_pop(i2), variance(i4), stddev(i8), stddev_pop(price), var_samp(mixed), round(stddev(f8)::numeric, 8) FROM m GROUP BY g
SELECT d, stddev(i4), var_pop(mixed), sum(i8), avg(mixed), max(price) FROM m GROUP BY d
SELECT i2, min(t), max(t COLLATE "C"), min(t COLLATE "en-x-icu"), max(url COLLATE "en-x-icu"), min(c) FROM m GROUP BY 1
SELECT g, bool_and(b), bool_or(b), every(id > 0), bool_or(NULL) FROM m GROUP BY 1
SELECT t, c, b, e, count(*), sum(price * (1 - mixed)) FROM m GROUP BY 1, 2, 3, 4
SELECT url, count(*), min(t), sum(price), avg(i2) FROM m GROUP BY 1
SELECT u, i8, count(*), max(url) FROM m GROUP BY 1, 2
SELECT f8, f4, price, count(*) FROM m GROUP BY 1, 2, 3
SELECT mixed + 0.0000, count(*) FROM m GROUP BY mixed
SELECT span, pair, count(*) FROM m GROUP BY 1, 2
SELECT lower(min(t)), count(*) FROM m GROUP BY t COLLATE folded
SELECT date_trunc('day', ts), i2 % 3, count(*) + 1, sum(i2) / count(*) FROM m GROUP BY 1, 2
SELECT i4, count(*) FROM m GROUP BY 1 HAVING sum(i2) <> 0 AND 1000 / sum(i2) > 10
SELECT g, sum(100 / i2) FILTER (WHERE i2 <> 0), count(*) FILTER (WHERE b), max(t) FILTER (WHERE false) FROM m GROUP BY 1
SELECT count(DISTINCT i4), count(DISTINCT url), count(DISTINCT mixed), count(DISTINCT span), count(DISTINCT t COLLATE folded) FROM m
SELECT g, count(DISTINCT u), sum(DISTINCT i2), avg(DISTINCT i2), max(DISTINCT price), sum(i2), count(*) FROM m GROUP BY 1
SELECT url, count(DISTINCT g) FILTER (WHERE i2 > 40), count(DISTINCT t) FILTER (WHERE b) FROM m GROUP BY 1
SELECT i4, count(DISTINCT i8) FROM m GROUP BY 1
SELECT DISTINCT g, t FROM m
SELECT DISTINCT url, i2 % 2, 1 FROM m
SELECT DISTINCT count(*) FROM m GROUP BY i4
SELECT g, t, grouping(g, t), grouping(t), count(*), count(DISTINCT i2) FROM m GROUP BY CUBE (g, t)
SELECT g, g + 1, url, sum(price) FROM m GROUP BY GROUPING SETS ((g), (g + 1), (url), (), ()) HAVING grouping(g) = 1 OR g > 1
SELECT g, count(*), sum(i2) FROM m WHERE i2 > 1000 GROUP BY ROLLUP (g)
SELECT g, i4, url, count(*), sum(price), min(t), var_samp(i2), count(DISTINCT i2) FILTER (WHERE b) FROM m GROUP BY ROLLUP (g, i4, url)
SELECT g, sum(CASE WHEN b THEN price END), count(CASE WHEN i2 > 0 THEN t END), max(CASE WHEN t = 'a' THEN c END), sum(price) FILTER (WHERE b), sum(CASE WHEN b THEN i2 ELSE 0 END) FROM m GROUP BY 1
SELECT e, c, run, count(DISTINCT g), sum(DISTINCT i2) FROM m GROUP BY GROUPING SETS ((c), (run, e, c), (c, e), (e, c), (), ())
SELECT d.url, d.t, d.c, count(*) FROM m LEFT JOIN (SELECT * FROM m WHERE id < 90) d ON d.id = m.i2 GROUP BY 1, 2, 3
SELECT n, count(*), avg(total) FROM (SELECT i4, count(*) AS n, sum(price) AS total FROM m GROUP BY 1) s GROUP BY 1
WITH s AS MATERIALIZED (SELECT g, i2 FROM m) SELECT g, sum(i2) FROM s GROUP BY 1
SELECT m.g, count(*), sum(odd.g) FROM m JOIN odd ON odd.g = m.i2 GROUP BY 1
SELECT count(*), sum(i2), avg(price), max(t), stddev(f8), count(DISTINCT t), sum(span), max(e) FROM m WHERE i2 + 0 > 1000
SELECT g, count(*) FROM m WHERE i2 > 1000 GROUP BY 1
SELECT g, sum(f8), avg(f8), min(f8), max(f8), variance(f8), stddev_pop(f8) FROM odd GROUP BY 1
SELECT g, sum(n), avg(n), min(n) = max(n), max(n) - min(n), variance(n), stddev(n), stddev_pop(n) FROM odd GROUP BY 1
SELECT count(DISTINCT f8), count(DISTINCT n), sum(n), max(n) FROM odd
SELECT url, bit_xor(i4), sum(span), avg(span), max(e), min(pair), regr_count(f8, f4), sum(i2) FROM m GROUP BY 1
SELECT i4, cardinality(array_agg(t)), length(string_agg(url, ',')), count(DISTINCT g) FROM m GROUP BY 1
SELECT g, jsonb_array_length(jsonb_agg(pair)), cardinality(array_agg(pair)) FROM m GROUP BY ROLLUP (g)
SELECT g, sum(count(*)) OVER (ORDER BY g), (SELECT count(*) FROM odd WHERE odd.g = m.g) FROM m GROUP BY 1
SELECT x, (SELECT count(DISTINCT i4) + sum(i2 * x) FROM m WHERE g = x) FROM generate_series(0, 4) x
SELECT x, s.* FROM generate_series(1, 3) x, LATERAL (SELECT i4, sum(x + g) FROM m GROUP BY 1 HAVING count(*) > x ORDER BY 1 LIMIT 3) s
SELECT unnest(pair) AS item, count(*) FROM m GROUP BY 1
SELECT i4, array_agg(t ORDER BY t COLLATE "en-x-icu" DESC, id), string_agg(url, '|' ORDER BY nullif(id, 5)), count(*) FROM m GROUP BY 1
SELECT g, string_agg(DISTINCT t, ',' ORDER BY t DESC), array_agg(DISTINCT i2) FILTER (WHERE b), sum(f8 ORDER BY id) FROM m GROUP BY ROLLUP (g)
SELECT b, count(DISTINCT 1), array_agg(DISTINCT e), regr_count(DISTINCT f8, f4), array_agg(id ORDER BY id) FILTER (WHERE false) FROM m GROUP BY 1
SELECT d, percentile_cont(0.5) WITHIN GROUP (ORDER BY f8), percentile_cont('{0.1,0.9}'::float8[]) WITHIN GROUP (ORDER BY f8), mode() WITHIN GROUP (ORDER BY t) FROM m GROUP BY 1
SELECT g, rank(3::int2, 'a') WITHIN GROUP (ORDER BY i2, t), percentile_disc(0.3) WITHIN GROUP (ORDER BY url DESC) FILTER (WHERE g > 1) FROM m GROUP BY ROLLUP (g)
SELECT floor(f8), -f4 * 0 = 0, extract(hour FROM ts), price > 50, sum(i8 * 1e12), sum(i4 * 8.0 / 1000) FROM m GROUP BY 1, 2, 3, 4
SELECT g, sum(i8 * 1e12), sum(i4 * 8.0 / 1000), sum(i8 * 1e19), avg(coalesce(nullif(price, 1), 0)) FROM m GROUP BY 1
SELECT i2, bit_and(i4 | 7), bit_or(i2), bit_xor(i8), round(corr(f8, i4)::numeric, 6), round(regr_intercept(f8, id)::numeric, 6) FROM m GROUP BY 1
SELECT g, min(span), max(span - interval '1 mon'), max(ts - '2024-03-01') FILTER (WHERE span > '100 hours') FROM m GROUP BY 1
