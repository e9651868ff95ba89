-- A B-tree cannot hold our longest keys, so a key is kept as a head, which is indexed, and a tail, which is nearly
-- always empty. A digest of the tail keeps the index unique, and rows that share a head are sorted as they are read.
CREATE TABLE entries (
    head bytea NOT NULL,
    digest bytea NOT NULL,
    tail bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (head, digest)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.05);

-- The timeline of the last batch. After a failover the old and the new primary count the same log offsets with
-- different contents, so an offset means something only together with this. A standby learns it by replay.
CREATE TABLE timeline (id bigint NOT NULL);
INSERT INTO timeline VALUES (0);

CREATE FUNCTION current_timeline() RETURNS bigint LANGUAGE sql
    RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint;

-- One batch. Keys with a tail come apart from the rest, a null content removing one.
-- `written` stays null if the swap finds another value.
-- The procedure commits by itself, so it holds no lock while it waits for a client that may be paused.
CREATE PROCEDURE apply(
    swap_head bytea, swap_digest bytea, swap_tail bytea, expected bytea, replacement bytea,
    heads bytea[], contents bytea[], removed bytea[],
    long_heads bytea[], long_digests bytea[], long_tails bytea[], long_contents bytea[],
    INOUT written_timeline bigint DEFAULT NULL, INOUT written pg_lsn DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    IF expected IS NULL THEN
        INSERT INTO entries VALUES (swap_head, swap_digest, swap_tail, replacement) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE entries SET value = replacement WHERE head = swap_head AND digest = swap_digest AND value = expected;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    IF cardinality(heads) > 0 THEN
        INSERT INTO entries SELECT unnest(heads), '', '', unnest(contents)
            ON CONFLICT (head, digest) DO UPDATE SET value = excluded.value;
    END IF;
    IF cardinality(removed) > 0 THEN
        DELETE FROM entries WHERE head = ANY (removed) AND digest = '';
    END IF;
    FOR i IN 1 .. cardinality(long_heads) LOOP
        DELETE FROM entries WHERE head = long_heads[i] AND digest = long_digests[i];
        IF long_contents[i] IS NOT NULL THEN
            INSERT INTO entries VALUES (long_heads[i], long_digests[i], long_tails[i], long_contents[i]);
        END IF;
    END LOOP;

    written_timeline := current_timeline();
    UPDATE timeline SET id = written_timeline WHERE id <> written_timeline;
    COMMIT;
    written := pg_current_wal_flush_lsn();
END $$;
