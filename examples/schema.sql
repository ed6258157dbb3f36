-- The tables of the examples, and of every rule that the docs print.

CREATE TABLE orders (
    id bigserial PRIMARY KEY, customer_id bigint, email text, status text DEFAULT 'new',
    total numeric, created_at timestamptz DEFAULT now()
);
CREATE TABLE payments (
    id bigserial PRIMARY KEY, order_id bigint, card text, ip text, amount numeric, status text,
    created_at timestamptz DEFAULT now()
);
CREATE TABLE accounts (
    id bigserial PRIMARY KEY, name text, email text, plan text, balance numeric,
    trial_ends_at timestamptz
);
CREATE TABLE logins (id bigserial PRIMARY KEY, account_id bigint, ip text, ok boolean, at timestamptz);
CREATE TABLE tickets (id bigserial PRIMARY KEY, subject text, priority text, status text);
CREATE TABLE heartbeats (device text, battery int, sent_at timestamptz DEFAULT now());
CREATE TABLE readings (sensor text, value float8, taken_at timestamptz DEFAULT now());
CREATE TABLE quotes (symbol text, price numeric, quoted_at timestamptz DEFAULT now());
CREATE TABLE recommendations (symbol text, advice text);

CREATE TABLE weather (
    origin text, time_hour timestamptz, temp float8, humid float8, wind_speed float8,
    wind_gust float8, precip float8, pressure float8, visib float8
);
CREATE TABLE flights (
    sched_dep timestamptz, origin text, dest text, carrier text, flight int, tailnum text,
    dep_delay int, arr_delay int, distance int
);
CREATE TABLE airports (iata text, name text, city text, latitude float8, longitude float8);
CREATE TABLE buoys (station text, observed_at timestamptz, wind_speed float8, wave_height float8);
CREATE TABLE office (room text, observed_at timestamp, temperature float8, co2 float8, occupied int);
CREATE TABLE fridges (id int PRIMARY KEY, door_open boolean, compressor_on boolean);
CREATE TABLE detections (site text, kind text, began timestamptz, ended timestamptz);
