-- One query a line, over trips: window functions, DISTINCT ON, percentiles, set operations and shared WITH queries.
SELECT count(*), sum(fare) FROM (SELECT fare, row_number() OVER (PARTITION BY driver_id ORDER BY fare DESC, trip_id) AS place FROM trips) AS ranked WHERE place <= 3;
SELECT count(*) FROM (SELECT day - lag(day) OVER (PARTITION BY rider ORDER BY started, trip_id) AS pause FROM trips) AS pauses WHERE pause > 30;
SELECT count(*) FROM (SELECT km, max(km) OVER (PARTITION BY from_zone, to_zone) AS longest FROM trips) AS routes WHERE km * 2 > longest;
SELECT max(takings) FROM (SELECT sum(fare) OVER (PARTITION BY plate ORDER BY started, trip_id) AS takings FROM trips) AS running;
SELECT decile, min(fare), max(fare) FROM (SELECT fare, ntile(10) OVER (ORDER BY fare, trip_id) AS decile FROM trips) AS bands GROUP BY 1 ORDER BY 1;
SELECT count(*), sum(fare) FROM (SELECT DISTINCT ON (driver_id) fare FROM trips ORDER BY driver_id, started DESC, trip_id) AS latest;
SELECT city, percentile_cont(0.9) WITHIN GROUP (ORDER BY km) FROM trips GROUP BY 1 ORDER BY 1;
SELECT count(*) FROM (SELECT driver_id, from_zone FROM trips WHERE km > 10 UNION SELECT driver_id, to_zone FROM trips WHERE cancelled) AS seen;
SELECT count(*) FROM (SELECT driver_id FROM trips EXCEPT SELECT driver_id FROM trips WHERE rating = 1) AS liked;
WITH paid AS (SELECT * FROM trips WHERE NOT cancelled) SELECT city, count(*) FROM paid WHERE fare > (SELECT 2 * avg(fare) FROM paid) GROUP BY 1 ORDER BY 1;
SELECT count(DISTINCT (driver_id, day)) FROM trips;
