-- Floats are multiples of 1/4 and small, so that their sums do not depend on the order of addition.
CREATE TYPE mood AS ENUM ('low', 'fine', 'high');
CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE m AS
SELECT i AS id,
       nullif(i % 5, 4) AS g,
       i / 700 AS run,
       nullif(i % 101 - 50, 7)::int2 AS i2,
       hashint4(i % 9000) AS i4,
       CASE WHEN i % 3 = 0 THEN 9223372036854775807 - i WHEN i % 3 = 1 THEN -i * 1000000007::int8 END AS i8,
       (i % 8)::float4 AS f4,
       nullif(i % 64 / 4.0, 2)::float8 AS f8,
       (i % 977 / 7.0)::numeric(12, 2) AS price,
       round(i % 1000 / 7.0 - 30, i % 4) AS mixed,
       ('{a,B,é,Z,"","a ",A,NULL}'::text[])[i % 8 + 1] AS t,
       'https://example.com/' || md5((i % 13000)::text) AS url,
       ('{x,y,zz}'::text[])[i % 3 + 1]::char(4) AS c,
       md5((i / 3)::text)::uuid AS u,
       date '2024-01-01' + i / 100 AS d,
       timestamptz '2024-01-01' + i * interval '7 min' AS ts,
       i % 11 * interval '1 day 2 hours' AS span,
       nullif(i % 7, 0) > 1 AS b,
       (enum_range(NULL::mood))[i % 3 + 1] AS e,
       ARRAY[i % 3, i % 2] AS pair
FROM generate_series(1, 30000) i;
CREATE TABLE odd (g int, f8 float8, n numeric);
INSERT INTO odd VALUES
    (1, 'NaN', 'NaN'), (1, 1, 1), (2, 'Infinity', 'Infinity'), (2, 1, 1e60), (3, 'Infinity', 'Infinity'),
    (3, '-Infinity', '-Infinity'), (4, '-0', 1e-40), (4, '-0', 1e60), (4, NULL, 0.5), (5, NULL, NULL), (6, 2, 7.50),
    (7, 1, 9e37), (7, 1, 9e37), (7, 1, 9e37), (8, 3, 0.00), (8, 3, 0), (9, 1, 1e-1100), (9, 2, -3e-1100),
    (10, 1, 1e19), (10, 1, 1e-19), (10, 1, -12345.678), (11, 1, 7::numeric ^ 3000), (11, 1, -1);
ANALYZE m, odd;
