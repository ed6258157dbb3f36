-- The body of a DO block that runs a query on a batch of events, and if that fails on each alone. An
-- error that is caught here costs no round trip, and is not written to the server's log.
-- A block has no parameters and no result, so both pass through settings. To the query, a variable
-- called $1 is its parameter.
#variable_conflict use_column
DECLARE
    "$batch" text := pg_catalog.current_setting('watchword.input');
    "$1" text := "$batch";
    "$texts" text[];
    "$errors" text[];
    "$place" integer;
    -- These say nothing of an event: a lock, a conflict, a lack of room or of a right.
    "$passing" CONSTANT text := '^(08|40|42501|53|55P03|57|58|72)';
BEGIN
    BEGIN
        "$texts" := ARRAY({query});
    EXCEPTION WHEN OTHERS THEN
        IF SQLSTATE ~ "$passing" THEN
            RAISE;
        END IF;
    END;
    IF "$texts" IS NULL THEN
        FOR "$1", "$place" IN
            SELECT '[' || e.input::text || ']', e.place
            FROM pg_catalog.jsonb_array_elements("$batch"::jsonb) WITH ORDINALITY e (input, place)
        LOOP
            "$texts"["$place"] := NULL;
            "$errors"["$place"] := NULL;
            BEGIN
                "$texts"["$place"] := ({query});
            EXCEPTION WHEN OTHERS THEN
                IF SQLSTATE ~ "$passing" THEN
                    RAISE;
                END IF;
                "$errors"["$place"] := SQLERRM;
            END;
        END LOOP;
    END IF;
    PERFORM pg_catalog.set_config('watchword.texts', "$texts"::text, true),
        pg_catalog.set_config('watchword.errors', coalesce("$errors", '{}')::text, true);
END
