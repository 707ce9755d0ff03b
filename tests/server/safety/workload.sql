-- Triplets: the same rows in a heap table and in one of each access method.
CREATE TABLE t_heap (id int PRIMARY KEY, v bigint NOT NULL, note text) USING heap;
CREATE TABLE t_row (LIKE t_heap INCLUDING ALL) USING ao_row;
CREATE TABLE t_column (LIKE t_heap INCLUDING ALL) USING ao_column WITH (sortkey = 'note', bloom);

-- Some notes are NULL, most repeat, and a few are too long for a page.
CREATE OR REPLACE FUNCTION note(n bigint) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN
    CASE WHEN n % 499 = 0 THEN repeat(md5(n::text), 400) WHEN n % 7 > 0 THEN 'note ' || n % 300 END;
