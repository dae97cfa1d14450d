CREATE TABLE IF NOT EXISTS "holdfast_outbox_delayed_schema" (version integer PRIMARY KEY);
CREATE TABLE "holdfast_outbox_delayed" (
	seq       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	due_at    timestamptz NOT NULL,
	event_id  text NOT NULL,
	topic     text NOT NULL,
	event_key bytea NOT NULL,
	record    bytea NOT NULL
);
CREATE INDEX "holdfast_outbox_delayed_due" ON "holdfast_outbox_delayed" (due_at, seq);
CREATE INDEX "holdfast_outbox_delayed_id" ON "holdfast_outbox_delayed" (event_id);
CREATE INDEX "holdfast_outbox_delayed_key" ON "holdfast_outbox_delayed" (event_key, topic);
CREATE TABLE "holdfast_outbox_relay" (
	id      integer PRIMARY KEY,
	seen_at timestamptz NOT NULL
);
INSERT INTO "holdfast_outbox_delayed_schema" (version) VALUES (1);
