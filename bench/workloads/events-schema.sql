-- The columns that events.sql makes, for PostgreSQL and DuckDB alike.
CREATE TABLE events (event_id bigint, ts timestamptz, site_id integer, user_id bigint, session_id uuid, country text, device smallint, event_type text, url text, referrer text, search_phrase text, status smallint, bytes integer, latency_ms double precision, revenue numeric(12,2), is_bot boolean);
