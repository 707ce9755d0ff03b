-- Empty, tiny and column-less tables.
CREATE TABLE tiny (id int, note text);
SELECT count(*), max(id) FROM tiny;
INSERT INTO tiny VALUES (1, 'one'), (NULL, ''), (3, NULL);
SELECT id, note, note IS NULL AS missing FROM tiny ORDER BY id;
TRUNCATE tiny;
SELECT count(*), max(id) FROM tiny;

CREATE TABLE no_columns ();
INSERT INTO no_columns DEFAULT VALUES;
INSERT INTO no_columns SELECT FROM generate_series(1, 5000);
SELECT count(*) FROM no_columns;
