CREATE TABLE IF NOT EXISTS "holdfast_saga_schema" (version integer PRIMARY KEY);
CREATE TABLE "holdfast_saga" (
	saga       text NOT NULL,
	id         text NOT NULL,
	status     text NOT NULL,
	stage      text NOT NULL,
	version    integer NOT NULL,
	state      text NOT NULL,
	timers     text NOT NULL,
	early      integer NOT NULL,
	entries    bigint NOT NULL,
	created_at timestamptz NOT NULL,
	updated_at timestamptz NOT NULL,
	closed_at  timestamptz,
	PRIMARY KEY (saga, id)
);
CREATE INDEX "holdfast_saga_closed" ON "holdfast_saga" (saga, closed_at) WHERE closed_at IS NOT NULL;
CREATE TABLE "holdfast_saga_history" (
	saga       text NOT NULL,
	id         text NOT NULL,
	event_id   bytea NOT NULL,
	step       text NOT NULL,
	entry      bigint NOT NULL,
	handled_at timestamptz NOT NULL,
	outcome    text NOT NULL,
	stage      text NOT NULL,
	detail     text NOT NULL,
	PRIMARY KEY (saga, id, event_id, step)
);
INSERT INTO "holdfast_saga_schema" (version) VALUES (1);
