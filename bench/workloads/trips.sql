-- A ride-hailing fact table: in no useful order, with money, coordinates, short codes and free text.
-- Usage: psql -v rows=10000000 -f trips.sql   (creates the heap table trips_source; deterministic)
\ir draws.sql

CREATE TABLE trips_source AS
SELECT i                                                                                   AS trip_id,
       started::date                                                                       AS day,
       started,
       started + make_interval(secs => 120 + round(km * 140))                              AS ended,
       driver                                                                              AS driver_id,
       'rider' || pg_temp.pick(i, 4, :rows / 8, 2) || '@example.net'                       AS rider,
       upper(left(md5(driver::text), 7))                                                   AS plate,
       ('{Lisbon,Porto,Madrid,Málaga,Paris,Lyon,München,Köln,Wien,Zürich,Milano,Kraków}'::text[])
           [1 + pg_temp.pick(driver, 5, 12, 2)]                                            AS city,
       pg_temp.pick(i, 6, 260, 2)::smallint                                                AS from_zone,
       pg_temp.pick(i, 7, 260, 2)::smallint                                                AS to_zone,
       ('{CARD,CASH,APP,CORP}'::text[])[1 + pg_temp.pick(i, 8, 4, 2)]                      AS payment,
       (1 + pg_temp.pick(i, 9, 6, 4))::smallint                                            AS passengers,
       km,
       38 + 14 * pg_temp.draw(i, 10)                                                       AS latitude,
       -9 + 29 * pg_temp.draw(i, 11)                                                       AS longitude,
       (3 + km * (1.1 + pg_temp.draw(i, 12)))::numeric(10,2)                               AS fare,
       CASE WHEN pg_temp.draw(i, 13) < 0.4 THEN km * pg_temp.draw(i, 14) / 3 END::numeric(10,2) AS tip,
       CASE WHEN pg_temp.draw(i, 15) < 0.7 THEN 5 - pg_temp.pick(i, 16, 5, 4) END::smallint AS rating,
       pg_temp.draw(i, 17) < 0.04                                                          AS cancelled,
       CASE WHEN pg_temp.draw(i, 18) < 0.1
            THEN ('{Late,Lost item,Great driver,Wrong route,Clean car}'::text[])[1 + pg_temp.pick(i, 19, 5, 1)]
                 || ', ticket ' || pg_temp.pick(i, 20, 900000, 1) END                      AS note
FROM (SELECT i,
             timestamp '2025-01-01' + make_interval(secs => pg_temp.pick(i, 1, 63072000, 1)) AS started,
             pg_temp.pick(i, 2, :rows / 100, 1)                                             AS driver,
             (30 + pg_temp.pick(i, 3, 6000, 3)) / 100.0::float8                             AS km
      FROM generate_series(1, :rows::bigint) AS i OFFSET 0) AS draw;
