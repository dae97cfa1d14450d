CREATE TABLE IF NOT EXISTS `holdfast_outbox_schema` (version integer PRIMARY KEY) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_outbox` (
	seq        bigint AUTO_INCREMENT PRIMARY KEY,
	event_id   text NOT NULL,
	topic      text NOT NULL,
	event_key  varbinary(1024) NOT NULL,
	record     longblob NOT NULL,
	created_at datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
	state      varchar(16) NOT NULL DEFAULT 'pending',
	attempts   integer NOT NULL DEFAULT 0,
	last_error text NOT NULL DEFAULT (''),
	retry_at   datetime(6),
	done_at    datetime(6),
	failed_key varbinary(1024) AS (CASE WHEN done_at IS NULL AND attempts > 0 THEN event_key END) STORED,
	INDEX `holdfast_outbox_failed` (failed_key, seq),
	INDEX `holdfast_outbox_done` (done_at, seq)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_outbox_locks` (
	slot integer PRIMARY KEY
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT IGNORE INTO `holdfast_outbox_schema` (version) VALUES (1);
