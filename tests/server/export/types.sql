-- A table of every kind of type, with everyday and extreme values, in segment files and in the tail.
CREATE TYPE mood AS ENUM ('sad', 'so, so');
CREATE TYPE pair AS (n int, word text);
CREATE DOMAIN price AS numeric(9, 2);
CREATE TABLE t (
    id int, flag bool, small int2, big int8, object oid, single float4, double float8, cost price, wide numeric(38, 10),
    free numeric, day date, clock time, zoned timetz, local timestamp, moment timestamptz, span interval, key uuid,
    bytes bytea, word text, short varchar(9), padded char(4), document json, parsed jsonb, numbers int[], words text[],
    keys uuid[], feeling mood, couple pair, during int4range, address inet, bits varbit, letter "char", label name
);
INSERT INTO t
SELECT i, i % 3 = 0, i % 500 - 250, i * -12345678901, 4000000000 + i, i / 7.0, i / 13.0, i * 1.25, i * 1e20 / 3,
       round(i / 3.0, i % 4), date '1999-12-01' + i, time '23:00' + i * interval '1.5 s', '01:02+03',
       timestamp '1969-12-31' + i * interval '100.000001 s', timestamptz '2024-03-01 00:00+00' + i * interval '1 h',
       make_interval(0, i % 30, 0, -i, 0, 0, i / 8.0), md5(i::text)::uuid, decode(md5(i::text), 'hex'),
       CASE WHEN i < 2500 THEN 'größe ' || i ELSE repeat(md5(i::text), i % 3) || chr(1 + i % 127) END,
       (ARRAY['', 'NULL', '\.', '\N', 'a,b', 'a"b', E'a\r\nb', NULL])[1 + i % 8], i % 100, format('{"n":  %s}', i)::json,
       jsonb_build_array(i, 'x'), (ARRAY[i, NULL, -i])[1 : i % 4], ARRAY['a b', NULL, '', 'NULL', i::text],
       ARRAY[md5(i::text)::uuid], (enum_range(NULL::mood))[1 + i % 2], ROW(i, 'a "b"')::pair, int4range(i, i + 2),
       '10.0.0.0'::inet + i, i::bit(12), 'x', 'n' || i
FROM generate_series(1, 3000) i;
INSERT INTO t (id) VALUES (0);
INSERT INTO t (id, small, big, single, double, wide, free, day, clock, local, moment, span, bytes, word, document, parsed)
VALUES (-1, -32768, -9223372036854775808, '-0', 'NaN', '-9999999999999999999999999999.9999999999', 'NaN', '-infinity',
        '24:00', '-infinity', 'infinity', '-178000000 years', '', ' ', 'null', 'null'),
       (-2, 32767, 9223372036854775807, 'Infinity', 1e-300, 0, 1e100, '4713-01-01 BC', '00:00', '0001-01-01 BC',
        '200000-01-01 00:00+00', '0', '\x00', repeat('long ', 5000), '"a"', '1.10');
