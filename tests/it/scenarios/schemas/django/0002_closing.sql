BEGIN;
--
-- Add field closed to ticket
--
ALTER TABLE "desk_ticket" ADD COLUMN "closed" boolean DEFAULT false NOT NULL;
ALTER TABLE "desk_ticket" ALTER COLUMN "closed" DROP DEFAULT;
--
-- Add field extra to ticket
--
ALTER TABLE "desk_ticket" ADD COLUMN "extra" jsonb NULL;
COMMIT;
