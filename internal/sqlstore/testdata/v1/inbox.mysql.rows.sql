INSERT INTO holdfast_inbox (group_name, event_id, handled_at)
VALUES ('mail', X'6F726465722D37', '2026-12-26 08:15:58.595');
INSERT INTO holdfast_inbox_versions (group_name, event_key, version)
VALUES ('mail', X'6B756E646520C3BC', 3);
