-- Sixty days of a shop, as Rails would name things. Each fault is planted at known ids.
SELECT setseed(0.5);
CREATE TABLE ar_internal_metadata (key varchar PRIMARY KEY, value varchar);
CREATE TABLE customers (id bigint PRIMARY KEY, email varchar, password_digest varchar, state varchar,
    created_at timestamp(6) NOT NULL);
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint REFERENCES customers, status varchar,
    total numeric(10, 2), created_at timestamp(6) NOT NULL, updated_at timestamp(6) NOT NULL);
CREATE TABLE payments (id bigserial PRIMARY KEY, order_id bigint, created_at timestamp(6) NOT NULL);
CREATE TABLE reviews (id bigserial PRIMARY KEY, order_id bigint REFERENCES orders, stars int, created_at timestamp(6) NOT NULL);
CREATE TABLE exports (id bigint, status int, created_at timestamp(6) NOT NULL);
CREATE TABLE invoices (id bigint PRIMARY KEY, due_at timestamp(6), paid_at timestamp(6), created_at timestamp(6) NOT NULL);
CREATE TABLE sessions (id bigint PRIMARY KEY, expires_at timestamp(6), created_at timestamp(6) NOT NULL);
CREATE TABLE tills (id bigint PRIMARY KEY, last_seen_at timestamp(6));
CREATE TABLE readings (id bigserial PRIMARY KEY, fridge varchar, celsius float8, created_at timestamp(6) NOT NULL);
CREATE FUNCTION pg_temp.ago(length interval) RETURNS timestamp LANGUAGE sql
    RETURN date_trunc('minute', now() AT TIME ZONE 'UTC') - length;

INSERT INTO customers SELECT n, n || '@example.com', md5(n::text), (ARRAY['OR', 'WA', 'NY'])[n % 3 + 1],
    pg_temp.ago(n * interval '4 hours') FROM generate_series(1, 300) n;
-- Orders are packed within six hours, but every 150th never is. Every 400th has a wild total.
INSERT INTO orders SELECT n, 1 + n % 300,
    CASE WHEN n <= 12 OR n % 150 = 0 THEN 'packing' WHEN n % 20 = 1 THEN 'cancelled' ELSE 'shipped' END,
    CASE WHEN n % 400 = 7 THEN 9000 + n ELSE 20 + random() * 80 END, at, at
FROM generate_series(1, 2880) n, pg_temp.ago(n * interval '30 minutes') at;
-- Every 40th is never paid, and no foreign key says whose a payment is.
INSERT INTO payments (order_id, created_at)
SELECT id, created_at + (1 + random() * 19) * interval '1 minute' FROM orders WHERE id % 40 <> 0;
INSERT INTO reviews (order_id, stars, created_at)
SELECT id, 1 + id % 5, created_at + interval '10 minutes' FROM orders WHERE id % 4 = 0;
-- An enum that is stored as a number. 0 lasts for an hour or so, but for every 500th.
INSERT INTO exports SELECT n, CASE WHEN n <= 12 OR n % 500 = 0 THEN 0 WHEN n % 10 = 1 THEN 2 ELSE 1 END,
    pg_temp.ago(n * interval '5 minutes') FROM generate_series(1, 2000) n;
-- Every 25th is never paid.
INSERT INTO invoices SELECT n, at + interval '14 days', CASE WHEN n % 25 <> 0 AND n > 100 THEN at + interval '7 days' END, at
FROM generate_series(1, 720) n, pg_temp.ago(n * interval '2 hours') at;
INSERT INTO sessions SELECT n, at + interval '1 day', at FROM generate_series(1, 2000) n, pg_temp.ago(n * interval '5 minutes') at;
-- One till has dropped out.
INSERT INTO tills SELECT n, pg_temp.ago(CASE n WHEN 4 THEN interval '2 days' ELSE n * interval '2 seconds' END) FROM generate_series(1, 20) n;
-- Fridge 3 stopped reporting a day ago, and fridge 5 was warm once.
INSERT INTO readings (fridge, celsius, created_at)
SELECT 'fridge ' || f, CASE WHEN (f, n) = (5, 50) THEN 19 ELSE 4 + n % 5 / 10.0 END, pg_temp.ago(n * interval '10 minutes')
FROM generate_series(600, 1, -1) n, generate_series(1, 6) f WHERE f <> 3 OR n > 144;
