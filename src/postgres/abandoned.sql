-- Ends a statement whose connection we have closed, which would else go on beside its replacement.
SELECT pg_catalog.set_config('client_connection_check_interval', '250', false)
WHERE pg_catalog.version() LIKE '%linux%' AND pg_catalog.current_setting('client_connection_check_interval', true) IS NOT NULL;
