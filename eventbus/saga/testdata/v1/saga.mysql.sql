CREATE TABLE IF NOT EXISTS `holdfast_saga_schema` (version integer PRIMARY KEY) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_saga` (
	saga       varbinary(64) NOT NULL,
	id         varbinary(255) NOT NULL,
	status     varbinary(16) NOT NULL,
	stage      varbinary(255) NOT NULL,
	version    integer NOT NULL,
	state      longblob NOT NULL,
	timers     longblob NOT NULL,
	early      integer NOT NULL,
	entries    bigint NOT NULL,
	created_at datetime(6) NOT NULL,
	updated_at datetime(6) NOT NULL,
	closed_at  datetime(6),
	PRIMARY KEY (saga, id),
	INDEX `holdfast_saga_closed` (saga, closed_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_saga_history` (
	saga       varbinary(64) NOT NULL,
	id         varbinary(255) NOT NULL,
	event_id   varbinary(1024) NOT NULL,
	step       varbinary(300) NOT NULL,
	entry      bigint NOT NULL,
	handled_at datetime(6) NOT NULL,
	outcome    text NOT NULL,
	stage      text NOT NULL,
	detail     text NOT NULL,
	PRIMARY KEY (saga, id, event_id, step)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT IGNORE INTO `holdfast_saga_schema` (version) VALUES (1);
