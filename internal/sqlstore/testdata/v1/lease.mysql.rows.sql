INSERT INTO holdfast_lease (name, token, holder, expires_at)
VALUES ('relay', 41, 'replica-1', '2026-02-03 04:05:06.123');
INSERT INTO holdfast_lease_term (name, token)
VALUES ('relay', 41);
