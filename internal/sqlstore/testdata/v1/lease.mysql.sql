CREATE TABLE IF NOT EXISTS `holdfast_lease_schema` (version integer PRIMARY KEY) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_lease` (
	name       varbinary(255) PRIMARY KEY,
	token      bigint NOT NULL,
	holder     text NOT NULL,
	expires_at datetime(6) NOT NULL
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_lease_term` (
	name  varbinary(255) PRIMARY KEY,
	token bigint NOT NULL
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `holdfast_lease_fenced` (
	name       varbinary(255) NOT NULL,
	slot       integer NOT NULL,
	token      bigint NOT NULL,
	session_id bigint NOT NULL,
	uses       bigint NOT NULL,
	PRIMARY KEY (name, slot)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT IGNORE INTO `holdfast_lease_schema` (version) VALUES (1);
