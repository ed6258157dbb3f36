--
-- Creates extension pg_trgm
--
CREATE EXTENSION IF NOT EXISTS "pg_trgm";
--
-- Concurrently create index subject_search on field(s) subject of model ticket
--
CREATE INDEX CONCURRENTLY "subject_search" ON "desk_ticket" USING gin ("subject" gin_trgm_ops);
