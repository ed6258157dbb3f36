-- PostgreSQL's functions of the time give way to ones that read the scenario's clock, in microseconds.
CREATE SCHEMA watchword_scenario;
CREATE SEQUENCE watchword_scenario.clock MINVALUE -9223372036854775808;
GRANT USAGE ON SCHEMA watchword_scenario TO PUBLIC;
GRANT ALL ON watchword_scenario.clock TO PUBLIC;
SELECT setval('watchword_scenario.clock', (extract(epoch FROM timestamptz '{start}') * 1e6)::bigint);

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{now,transaction_timestamp,statement_timestamp,clock_timestamp}'::text[] LOOP
        EXECUTE format('ALTER FUNCTION pg_catalog.%I() SET SCHEMA watchword_scenario', name);
        EXECUTE format($f$
            CREATE FUNCTION pg_catalog.%I() RETURNS timestamptz LANGUAGE sql STABLE
            RETURN (SELECT timestamptz 'epoch' + last_value / 1000000 * interval '1 second'
                + mod(last_value, 1000000) * interval '1 microsecond' FROM watchword_scenario.clock)
        $f$, name);
    END LOOP;
END $$;

ALTER FUNCTION pg_catalog.timeofday() SET SCHEMA watchword_scenario;
CREATE FUNCTION pg_catalog.timeofday() RETURNS text LANGUAGE sql STABLE
    RETURN to_char(now(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ');
CREATE OR REPLACE FUNCTION pg_catalog.age(timestamptz) RETURNS interval LANGUAGE sql STABLE
    RETURN age(now()::date::timestamptz, $1);
CREATE OR REPLACE FUNCTION pg_catalog.age(timestamp) RETURNS interval LANGUAGE sql STABLE
    RETURN age(now()::date::timestamp, $1);
