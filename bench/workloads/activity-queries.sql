-- One query a line, over activity.
-- 1 to 16: window functions.
SELECT count(*) FROM (SELECT amount / sum(amount) OVER (PARTITION BY account_id) AS share FROM activity) AS shares WHERE share > 0.002;
SELECT count(*) FROM (SELECT reading - avg(reading) OVER (PARTITION BY device ORDER BY ts, id ROWS 29 PRECEDING) AS excess FROM activity) AS smoothed WHERE excess > 3.00007;
SELECT decile, min(duration_ms), max(duration_ms) FROM (SELECT duration_ms, ntile(10) OVER (ORDER BY duration_ms, id) AS decile FROM activity) AS bands GROUP BY 1 ORDER BY 1;
SELECT max(revenue) FROM (SELECT sum(amount) OVER (PARTITION BY account_id ORDER BY ts, id) AS revenue FROM activity) AS running;
SELECT count(*) FROM (SELECT ts - lag(ts) OVER (PARTITION BY user_id ORDER BY ts) AS pause FROM activity) AS pauses WHERE pause IS NULL OR pause > interval '30 minutes';
SELECT max(visit) FROM (SELECT sum(is_new) OVER (PARTITION BY user_id ORDER BY ts, id) AS visit FROM (SELECT user_id, ts, id, CASE WHEN ts - lag(ts) OVER (PARTITION BY user_id ORDER BY ts, id) < interval '1 day' THEN 0 ELSE 1 END AS is_new FROM activity) AS starts) AS visits;
SELECT action, following_action, count(*) FROM (SELECT action, lead(action) OVER (PARTITION BY user_id ORDER BY ts, id) AS following_action FROM activity) AS steps GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;
SELECT landing, count(*) FROM (SELECT first_value(action) OVER (PARTITION BY email ORDER BY ts, id) AS landing FROM activity) AS touches GROUP BY 1 ORDER BY 1;
SELECT max(burst) FROM (SELECT count(*) OVER (PARTITION BY account_id ORDER BY ts RANGE interval '1 hour' PRECEDING) AS burst FROM activity) AS rates;
SELECT count(*) FROM (SELECT reading, max(reading) OVER (PARTITION BY device ORDER BY ts, id ROWS BETWEEN 50 PRECEDING AND 50 FOLLOWING EXCLUDE CURRENT ROW) AS around FROM activity) AS peaks WHERE reading > around;
SELECT count(*) FROM (SELECT (reading - avg(reading) OVER sensor) / stddev_samp(reading) OVER sensor AS score FROM activity WINDOW sensor AS (PARTITION BY device)) AS scores WHERE abs(score) > 1.5;
SELECT country, min(duration_ms) FROM (SELECT country, duration_ms, cume_dist() OVER (PARTITION BY country ORDER BY duration_ms) AS share FROM activity) AS spread WHERE share >= 0.99 GROUP BY 1 ORDER BY 1;
SELECT count(*), sum(amount) FROM (SELECT amount, row_number() OVER (PARTITION BY account_id ORDER BY amount DESC NULLS LAST, id) AS place FROM activity) AS ranked WHERE place <= 3;
SELECT count(*), sum(seats) FROM (SELECT seats, row_number() OVER (PARTITION BY user_id, url ORDER BY ts DESC, id) AS copy FROM activity) AS copies WHERE copy = 1;
SELECT day, events, avg(events) OVER (ORDER BY day ROWS 6 PRECEDING), sum(events) OVER (ORDER BY day) FROM (SELECT date_trunc('day', ts) AS day, count(*) AS events FROM activity GROUP BY 1) AS daily ORDER BY 1;
SELECT count(*) FROM (SELECT dense_rank() OVER (PARTITION BY country ORDER BY sum(amount) DESC NULLS LAST) AS place FROM activity GROUP BY country, user_id) AS spenders WHERE place <= 100;
-- 17 and 18: DISTINCT ON.
SELECT count(*), max(reading) FROM (SELECT DISTINCT ON (device) reading FROM activity ORDER BY device, ts DESC, id) AS latest;
SELECT action, count(*) FROM (SELECT DISTINCT ON (user_id) action FROM activity ORDER BY user_id, ts, id) AS earliest GROUP BY 1 ORDER BY 1;
-- 19 to 25: percentiles, mode and ordered aggregates.
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY reading) FROM activity;
SELECT action, percentile_cont(ARRAY[0.5, 0.95, 0.99]) WITHIN GROUP (ORDER BY duration_ms) FROM activity GROUP BY 1 ORDER BY 1;
SELECT date_trunc('day', ts), percentile_disc(0.95) WITHIN GROUP (ORDER BY duration_ms) FROM activity GROUP BY 1 ORDER BY 1;
SELECT country, mode() WITHIN GROUP (ORDER BY device) FROM activity GROUP BY 1 ORDER BY 1;
SELECT max(length(path)) FROM (SELECT string_agg(action, '>' ORDER BY ts, id) AS path FROM activity GROUP BY user_id) AS paths;
SELECT max(cardinality(countries)) FROM (SELECT array_agg(DISTINCT country) AS countries FROM activity GROUP BY account_id) AS reach;
SELECT max(jsonb_array_length(amounts)) FROM (SELECT jsonb_agg(amount) AS amounts FROM activity WHERE action = 'purchase' GROUP BY account_id) AS orders;
-- 26 to 29: the order of text.
SELECT email, id FROM activity ORDER BY email, id LIMIT 50;
SELECT country, min(email), max(url) FROM activity GROUP BY 1 ORDER BY 1;
SELECT id FROM activity WHERE action = 'search' ORDER BY country, device, id OFFSET 200000 LIMIT 10;
SELECT email, count(*) FROM activity GROUP BY 1 ORDER BY 1 OFFSET 30000 LIMIT 10;
-- 30 to 41: everyday functions.
SELECT substring(url, 'utm_source=([a-z0-9]+)'), count(*) FROM activity GROUP BY 1 ORDER BY 1;
SELECT regexp_replace(url, '^https://([^/]+)/([a-z]+).*$', '\1/\2'), count(*) FROM activity GROUP BY 1 ORDER BY 1;
SELECT count(*) FROM activity WHERE regexp_like(url, '/(reports|billing)/[0-9]{3}$');
SELECT split_part(email, '@', 2), count(DISTINCT user_id) FROM activity GROUP BY 1 ORDER BY 1;
SELECT to_char(ts, 'YYYY-MM'), sum(amount) FROM activity GROUP BY 1 ORDER BY 1;
SELECT floor(extract(epoch FROM ts) / 300) * 300, avg(reading) FROM activity WHERE ts >= '2026-06-01' AND ts < '2026-07-01' GROUP BY 1 ORDER BY 1;
SELECT date_bin(interval '6 hours', ts, timestamptz '2026-01-01'), max(duration_ms) FROM activity GROUP BY 1 ORDER BY 1;
SELECT width_bucket(reading, 10, 35, 25), count(*) FROM activity GROUP BY 1 ORDER BY 1;
SELECT country, round(avg(amount / seats), 2) FROM activity GROUP BY 1 ORDER BY 1;
SELECT count(DISTINCT md5(coalesce(user_id::text, '') || '-' || coalesce(action, ''))) FROM activity;
SELECT concat_ws('/', country, action, lpad(seats::text, 3, '0')), count(*) FROM activity GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
SELECT extract(month FROM age(timestamptz '2027-01-01', ts)), count(*) FROM activity GROUP BY 1 ORDER BY 1;
-- 42 to 47: arrays and jsonb.
SELECT tag, count(*) FROM activity, unnest(tags) AS each_tag(tag) GROUP BY 1 ORDER BY 1;
SELECT tags[1], avg(cardinality(tags)) FROM activity WHERE tags && ARRAY['trial', 'sso'] GROUP BY 1 ORDER BY 1;
SELECT count(*) FROM activity WHERE 'mobile' = ANY (tags) AND tags @> ARRAY['beta'];
SELECT properties ->> 'plan', count(*), sum(amount) FROM activity GROUP BY 1 ORDER BY 1;
SELECT action, avg((properties ->> 'version')::int) FROM activity WHERE (properties ->> 'plan') = 'team' GROUP BY 1 ORDER BY 1;
SELECT item, count(*) FROM activity, jsonb_array_elements_text(properties -> 'items') AS each_item(item) WHERE action = 'purchase' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- 48 to 50: set operations and a WITH query that is used twice.
SELECT count(*) FROM (SELECT user_id, country FROM activity WHERE action = 'signup' UNION SELECT user_id, country FROM activity WHERE amount > 400) AS seen;
SELECT count(*) FROM (SELECT user_id FROM activity EXCEPT SELECT user_id FROM activity WHERE action = 'purchase') AS browsing;
WITH paid AS (SELECT * FROM activity WHERE amount IS NOT NULL) SELECT country, count(*) FROM paid WHERE amount > (SELECT 1.5 * avg(amount) FROM paid) GROUP BY 1 ORDER BY 1;
