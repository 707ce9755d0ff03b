-- Numbers that look random and depend only on a row and a salt.
CREATE FUNCTION pg_temp.draw(i bigint, salt int) RETURNS float8 IMMUTABLE PARALLEL SAFE
    RETURN (hashint8extended(i, salt) & 4294967295) / 4294967296.0::float8;

-- A number below n. The larger the bias, the more the low ones prevail.
CREATE FUNCTION pg_temp.pick(i bigint, salt int, n int, bias int) RETURNS int IMMUTABLE PARALLEL SAFE
    RETURN floor(n * power(pg_temp.draw(i, salt), bias))::int;
