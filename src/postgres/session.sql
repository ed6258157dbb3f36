-- Settings of every connection, whatever the role's and the database's defaults are.
SET search_path = pg_catalog, pg_temp;
SET default_transaction_isolation = 'read committed';
SET standard_conforming_strings = on;
SET quote_all_identifiers = off;
SET DateStyle = ISO;
SET IntervalStyle = postgres;
SET TimeZone = 'UTC';
SET extra_float_digits = 3;
SET bytea_output = hex;
SET client_min_messages = error;
SET jit = off;
SET row_security = on;
SET statement_timeout = 0;
SET lock_timeout = '5s';
SET idle_in_transaction_session_timeout = '5s';
