-- What a software product records of its users and their devices: in order of time, with URLs, arrays and jsonb.
-- Usage: psql -v rows=4000000 -f activity.sql   (creates the heap table activity_source; deterministic)
\ir draws.sql

CREATE TABLE activity_source AS
SELECT i                                                                                     AS id,
       timestamptz '2026-01-01 00:00Z' + make_interval(secs => i * 31536000 / :rows + pg_temp.pick(i, 1, 60, 1)) AS ts,
       person / 40                                                                           AS account_id,
       person                                                                                AS user_id,
       ('{Ana,bruno,Émile,Zoë,oscar,Åsa}'::text[])[1 + person % 6] || '.' || left(md5(person::text), 6)
           || '@' || ('{example.com,example.org,example.net}'::text[])[1 + person % 3]       AS email,
       'sensor-' || pg_temp.pick(i, 3, 5000, 1)                                              AS device,
       ('{view,click,search,Export,signup,purchase}'::text[])[1 + pg_temp.pick(i, 4, 6, 3)]  AS action,
       ('{Brasil,España,France,India,Österreich,Sverige,Türkiye,United States}'::text[])
           [1 + pg_temp.pick(person, 5, 8, 2)]                                               AS country,
       'https://' || ('{app,docs,www}'::text[])[1 + pg_temp.pick(i, 6, 3, 2)] || '.example.com/'
           || ('{projects,reports,settings,billing}'::text[])[1 + pg_temp.pick(i, 7, 4, 2)]
           || '/' || pg_temp.pick(i, 8, 50000, 3)
           || CASE WHEN pg_temp.draw(i, 9) < 0.3 THEN '?utm_source=feed' || pg_temp.pick(i, 10, 30, 2) ELSE '' END AS url,
       ('{beta,mobile,trial,admin,eu,sso,api,legacy}'::text[])[tag:tag + pg_temp.pick(i, 12, 3, 1)] AS tags,
       jsonb_build_object('plan', ('{free,team,business}'::text[])[1 + pg_temp.pick(person, 13, 3, 2)],
                          'version', pg_temp.pick(i, 14, 40, 1),
                          'items', jsonb_build_array('sku' || pg_temp.pick(i, 15, 300, 2),
                                                     'sku' || pg_temp.pick(i, 16, 300, 2)))  AS properties,
       round((20 + 8 * sin(i / 9000.0) + 4 * pg_temp.draw(i, 17)) * 100) / 100               AS reading,
       5 + pg_temp.pick(i, 18, 30000, 5)                                                     AS duration_ms,
       CASE WHEN pg_temp.draw(i, 19) < 0.6 THEN 1 + 500 * pg_temp.draw(i, 20) END::numeric(12,2) AS amount,
       1 + pg_temp.pick(i, 21, 50, 3)                                                        AS seats
FROM (SELECT i, pg_temp.pick(i, 2, :rows / 20, 2) AS person, 1 + pg_temp.pick(i, 11, 8, 2) AS tag
      FROM generate_series(1, :rows::bigint) AS i OFFSET 0) AS draw;
