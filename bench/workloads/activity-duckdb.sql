-- DuckDB's forms of the functions that activity-queries.sql calls and it lacks.
CREATE TEMP MACRO to_char(value, format) AS strftime(value, replace(replace(replace(format, 'YYYY', '%Y'), 'MM', '%m'), 'DD', '%d'));
CREATE TEMP MACRO date_bin(width, value, origin) AS time_bucket(width, value, origin);
CREATE TEMP MACRO width_bucket(value, low, high, buckets) AS least(greatest(floor((value - low) * buckets / (high - low)) + 1, 0), buckets + 1);
CREATE TEMP MACRO substring(value, pattern) AS nullif(regexp_extract(value, pattern, 1), '');
CREATE TEMP MACRO regexp_like(value, pattern) AS regexp_matches(value, pattern);
CREATE TEMP MACRO cardinality(list) AS len(list);
CREATE TEMP MACRO jsonb_agg(value) AS json_group_array(value);
CREATE TEMP MACRO jsonb_array_length(value) AS json_array_length(value);
CREATE TEMP MACRO jsonb_array_elements_text(value) AS TABLE SELECT unnest(value ->> '$[*]');
