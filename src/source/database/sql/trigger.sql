-- The body of one watched table's trigger function. It refers to no table and no column, so no
-- migration can break it. PL/pgSQL sets each expression up again in every transaction, so the path
-- of a single row has as few as it can.
DECLARE
    op "char" := TG_OP::"char";
    layout text;
    kept text;
    old_text text;
    new_text text;
    item record;
    chunk text[];
    bytes integer;
    test text;
    difference text;
    failing bigint;
    detail text;
    stack text;
    ignored integer;
BEGIN
    {skip_unchanged}
    -- The inner CASE is a null constant of the row's type, so both calls are folded into the plan.
    layout := CASE WHEN pg_sequence_last_value('watchword.capture_switch') = 1
        AND TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END) THEN
        watchword.capture_layout(
            CASE WHEN false THEN NEW END, watchword.capture_relation(CASE WHEN false THEN NEW END), {id}, {excluded})
    END;
    IF layout IS NULL OR {excludes} OR {is_detailed} OR current_setting('watchword.capture', true) <> '' THEN
        IF layout IS NULL AND pg_sequence_last_value('watchword.capture_switch') = 1 THEN
            layout := watchword.capture_layout(NEW, TG_RELID, {id}, {excluded});
        END IF;
        IF layout IS NULL THEN
            RETURN NULL;
        ELSIF current_setting('watchword.capture', true) <> '' THEN
            IF watchword.log_skip({id}, TG_RELID, op) THEN
                RETURN NULL;
            END IF;
        END IF;
        IF {is_detailed} THEN
            detail := watchword.log_detail({id}, TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END)
                AND watchword.capture_is_marked(watchword.capture_relation(CASE WHEN false THEN NEW END), {id}), {writer});
        END IF;
        IF {excludes} THEN
            kept := CASE WHEN TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END) THEN
                watchword.capture_kept(CASE WHEN false THEN NEW END, {excluded})
            END;
            IF kept IS NULL THEN
                kept := watchword.capture_kept(NEW, {excluded});
            END IF;
        END IF;
    END IF;

    -- No exception block writes, so none uses up a subtransaction id.
    IF TG_ARGV[0] = 'rows' THEN
        IF TG_NARGS > 1 THEN
            PERFORM setval('watchword.log_opened', 0);
        END IF;
        -- Most statements write one row, which needs no cursor. Any trouble is met again below.
        BEGIN
            SELECT textin(record_out(r.*)) INTO STRICT new_text FROM changed r WHERE NOT {excludes};
        EXCEPTION WHEN OTHERS THEN
        END;
        IF octet_length(new_text) <= {row_bytes} THEN
            ignored := watchword.log_write({id}, 'r', op, layout,
                CASE WHEN op = 'D' THEN new_text END, CASE WHEN op = 'I' THEN new_text END, detail);
            RETURN NULL;
        END IF;

        -- Planning a filter costs about as much as logging this many rows.
        IF EXISTS (SELECT FROM changed OFFSET 99) THEN
            BEGIN
                test := watchword.capture_filter({id}, op, layout);
                IF test IS NOT NULL THEN
                    EXECUTE 'SELECT count(*) FROM changed r WHERE (' || test || ') IS NOT TRUE' INTO failing;
                END IF;
            EXCEPTION WHEN OTHERS THEN
                test := NULL;
            END;
            IF failing > 0 THEN
                ignored := watchword.log_write({id}, 'f', op, NULL, NULL, NULL, failing::text);
            END IF;
        END IF;

        bytes := 0;
        FOR item IN EXECUTE 'SELECT ' || coalesce(kept, 'r.*') || ' FROM changed r WHERE ' || coalesce(test, 'true') LOOP
            BEGIN
                new_text := textin(record_out(item));
            EXCEPTION WHEN OTHERS THEN
                ignored := watchword.log_write({id}, 'u', op, NULL, NULL, NULL, SQLSTATE);
                CONTINUE;
            END;
            bytes := bytes + octet_length(new_text);
            IF bytes < 65536 THEN
                chunk := chunk || new_text;
            ELSIF octet_length(new_text) > {row_bytes} THEN
                bytes := bytes - octet_length(new_text);
                ignored := watchword.log_write({id}, 'u', op, NULL, NULL, NULL, '54000');
            ELSE
                new_text := array_to_string(chunk || new_text, '');
                ignored := watchword.log_write({id}, 'r', op, layout,
                    CASE WHEN op = 'D' THEN new_text END, CASE WHEN op = 'I' THEN new_text END, detail);
                chunk := NULL;
                bytes := 0;
                EXIT WHEN pg_sequence_last_value('watchword.capture_switch') = 0;
            END IF;
        END LOOP;
        IF bytes > 0 THEN
            new_text := array_to_string(chunk, '');
            ignored := watchword.log_write({id}, 'r', op, layout,
                CASE WHEN op = 'D' THEN new_text END, CASE WHEN op = 'I' THEN new_text END, detail);
        END IF;
    ELSIF TG_LEVEL = 'ROW' THEN
        BEGIN
            IF kept IS NULL THEN
                new_text := textin(record_out(NEW));
                old_text := CASE WHEN octet_length(new_text) > 8192 THEN NULL ELSE textin(record_out(OLD)) END;
            ELSE
                kept := 'SELECT format(''%s'', ROW(' || kept || ')) FROM (SELECT ($1).*) r';
                IF op <> 'D' THEN
                    EXECUTE kept INTO new_text USING NEW;
                END IF;
                IF op = 'D' OR op = 'U' AND octet_length(new_text) <= 8192 THEN
                    EXECUTE kept INTO old_text USING OLD;
                END IF;
            END IF;
            IF greatest(octet_length(old_text), octet_length(new_text)) > 8192 THEN
                IF op = 'U' AND old_text IS NULL THEN
                    difference := CASE WHEN TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END) THEN
                        watchword.capture_difference(CASE WHEN false THEN NEW END, {excluded})
                    END;
                    IF difference IS NULL THEN
                        difference := watchword.capture_difference(NEW, {excluded});
                    END IF;
                    EXECUTE difference INTO old_text USING OLD, NEW;
                END IF;
                IF greatest(octet_length(old_text), octet_length(new_text)) > {row_bytes} THEN
                    RAISE program_limit_exceeded;
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            ignored := watchword.log_write({id}, 'u', op, NULL, NULL, NULL, SQLSTATE);
            RETURN NULL;
        END;
        ignored := watchword.log_write({id}, coalesce(TG_ARGV[0], 'r')::"char", op, layout, old_text, new_text, detail);
    ELSIF TG_ARGV[0] = 'opens' THEN
        GET DIAGNOSTICS stack = PG_CONTEXT;
        PERFORM watchword.log_open({id}, TG_RELID) WHERE strpos(stack, chr(10)) = 0;
    ELSIF op <> 'T' THEN
        ignored := watchword.log_write({id}, 'e', op, NULL, NULL, NULL, detail);
    -- One TRUNCATE fires BEFORE on every partition and then AFTER on every partition. Log it once.
    ELSIF TG_WHEN = 'BEFORE' THEN
        PERFORM set_config('watchword.truncated_{id}', '', true);
    ELSIF current_setting('watchword.truncated_{id}', true) IS DISTINCT FROM 'logged' THEN
        PERFORM set_config('watchword.truncated_{id}', 'logged', true);
        ignored := watchword.log_write({id}, 't', op, NULL, NULL, NULL, detail);
    END IF;
    RETURN NULL;
END
