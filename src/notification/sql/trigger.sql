-- The body of one watched table's trigger function. It refers to no table and no column, so no
-- migration can break it.
DECLARE
    op "char" := left(TG_OP, 1);
    layout text;
    kept text;
    old_text text;
    new_text text;
    item record;
    chunk text[];
    count integer := 0;
    bytes integer := 0;
    ignored integer;
BEGIN
    IF pg_sequence_last_value('watchword.capture_switch') IS DISTINCT FROM 1 THEN
        RETURN NULL;
    END IF;
    -- The CASE is a null constant of the row's type, so both calls are folded into the plan.
    layout := CASE WHEN TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END) THEN
        watchword.capture_layout(
            CASE WHEN false THEN NEW END, watchword.capture_relation(CASE WHEN false THEN NEW END), {id}, {excluded})
    END;
    IF layout IS NULL THEN
        layout := watchword.capture_layout(NEW, TG_RELID, {id}, {excluded});
        IF layout IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;

    IF {excludes} THEN
        kept := CASE WHEN TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END) THEN
            watchword.capture_kept(CASE WHEN false THEN NEW END, {excluded})
        END;
        IF kept IS NULL THEN
            kept := watchword.capture_kept(NEW, {excluded});
        END IF;
    END IF;

    -- No exception block writes, so none uses up a subtransaction id.
    IF TG_LEVEL = 'ROW' THEN
        BEGIN
            IF kept IS NULL THEN
                old_text := CASE WHEN op <> 'I' THEN format('%s', OLD) END;
                new_text := CASE WHEN op <> 'D' THEN format('%s', NEW) END;
            ELSE
                kept := 'SELECT format(''%s'', ROW(' || kept || ')) FROM (SELECT ($1).*) r';
                IF op <> 'I' THEN
                    EXECUTE kept INTO old_text USING OLD;
                END IF;
                IF op <> 'D' THEN
                    EXECUTE kept INTO new_text USING NEW;
                END IF;
            END IF;
            IF greatest(octet_length(old_text), octet_length(new_text)) > {row_bytes} THEN
                RAISE program_limit_exceeded;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            ignored := watchword.log_write({id}, 'u', op, NULL, NULL, NULL, SQLSTATE);
            RETURN NULL;
        END;
        ignored := watchword.log_write({id}, 'r', op, layout, old_text, new_text, NULL);
    ELSIF TG_ARGV[0] = 'rows' THEN
        FOR item IN {changed} LOOP
            BEGIN
                new_text := format('%s', item);
                IF octet_length(new_text) > {row_bytes} THEN
                    RAISE program_limit_exceeded;
                END IF;
            EXCEPTION WHEN OTHERS THEN
                ignored := watchword.log_write({id}, 'u', op, NULL, NULL, NULL, SQLSTATE);
                CONTINUE;
            END;
            count := count + 1;
            chunk[count] := new_text;
            bytes := bytes + octet_length(new_text);
            IF bytes >= 65536 THEN
                new_text := array_to_string(chunk, '');
                ignored := watchword.log_write({id}, 'r', op, layout,
                    CASE WHEN op = 'D' THEN new_text END, CASE WHEN op = 'I' THEN new_text END, NULL);
                chunk := NULL;
                count := 0;
                bytes := 0;
            END IF;
        END LOOP;
        IF count > 0 THEN
            new_text := array_to_string(chunk, '');
            ignored := watchword.log_write({id}, 'r', op, layout,
                CASE WHEN op = 'D' THEN new_text END, CASE WHEN op = 'I' THEN new_text END, NULL);
        END IF;
    ELSIF op <> 'T' THEN
        ignored := watchword.log_write({id}, 'e', coalesce(TG_ARGV[0]::"char", op), NULL, NULL, NULL, NULL);
    -- One TRUNCATE fires BEFORE on every partition and then AFTER on every partition. Log it once.
    ELSIF TG_WHEN = 'BEFORE' THEN
        PERFORM set_config('watchword.truncated_{id}', '', true);
    ELSIF current_setting('watchword.truncated_{id}', true) IS DISTINCT FROM 'logged' THEN
        PERFORM set_config('watchword.truncated_{id}', 'logged', true);
        ignored := watchword.log_write({id}, 't', op, NULL, NULL, NULL, NULL);
    END IF;
    RETURN NULL;
END
