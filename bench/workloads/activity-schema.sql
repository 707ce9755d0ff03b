-- The columns of activity_source, which activity.sql makes.
CREATE TABLE activity (id bigint, ts timestamptz, account_id int, user_id int, email text, device text, action text, country text, url text, tags text[], properties jsonb, reading float8, duration_ms int, amount numeric(12,2), seats int);
