CREATE TABLE IF NOT EXISTS `holdfast_outbox_delayed_schema` (version integer PRIMARY KEY) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_outbox_delayed` (
	seq       bigint AUTO_INCREMENT PRIMARY KEY,
	due_at    datetime(6) NOT NULL,
	event_id  varbinary(765) NOT NULL,
	topic     varbinary(255) NOT NULL,
	event_key varbinary(1024) NOT NULL,
	record    longblob NOT NULL,
	INDEX `holdfast_outbox_delayed_due` (due_at, seq),
	INDEX `holdfast_outbox_delayed_id` (event_id),
	INDEX `holdfast_outbox_delayed_key` (event_key, topic)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_outbox_relay` (
	id      integer PRIMARY KEY,
	seen_at datetime(6) NOT NULL
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT IGNORE INTO `holdfast_outbox_delayed_schema` (version) VALUES (1);
