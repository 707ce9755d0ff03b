-- The columns of trips_source, which trips.sql makes.
CREATE TABLE trips (trip_id bigint, day date, started timestamp, ended timestamp, driver_id int, rider text, plate text, city text, from_zone smallint, to_zone smallint, payment text, passengers smallint, km float8, latitude float8, longitude float8, fare numeric(10,2), tip numeric(10,2), rating smallint, cancelled boolean, note text);
