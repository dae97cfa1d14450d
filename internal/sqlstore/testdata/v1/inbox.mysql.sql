CREATE TABLE IF NOT EXISTS `holdfast_inbox_schema` (version integer PRIMARY KEY) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_inbox` (
	group_name varbinary(1024) NOT NULL,
	event_id   varbinary(1024) NOT NULL,
	handled_at datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
	PRIMARY KEY (group_name, event_id),
	INDEX `holdfast_inbox_handled` (handled_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_inbox_versions` (
	group_name varbinary(1024) NOT NULL,
	event_key  varbinary(1024) NOT NULL,
	version    bigint NOT NULL,
	PRIMARY KEY (group_name, event_key)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT IGNORE INTO `holdfast_inbox_schema` (version) VALUES (1);
