-- captured 2026-12-31T19:37:09.201453+00:00
CREATE TABLE scheduled_task_record ("createdAt" timestamp without time zone, "updatedAt" timestamp without time zone, "taskId" character varying, "enabled" boolean, "lockedAt" timestamp(3) without time zone, "lastExecutedAt" timestamp(3) without time zone, "manuallyTriggeredAt" timestamp(3) without time zone, "lastResult" json, "id" integer);
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:00.008274', '2027-01-01 01:22:00.339717', 'returns-error-list', 'true', NULL, '2027-01-01 01:22:00.324', NULL, '["error"]', '1');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:00.841361', '2027-01-01 01:22:00.928446', 'returns-more-than-error', 'true', NULL, '2027-01-01 01:22:00.912', NULL, '{"error":"card 4242 was declined","charged":11}', '2');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:00.947696', '2027-01-01 01:22:01.051759', 'clean-job-queue-index', 'true', NULL, '2027-01-01 01:22:01.036', NULL, '[]', '3');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:00.981607', '2027-01-01 01:22:01.097366', 'close-ledger', 'true', NULL, '2027-01-01 01:22:01.08', NULL, '{"closed":true}', '4');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:01.040473', '2027-01-01 01:22:01.157149', 'throws', 'true', NULL, '2027-01-01 01:22:01.145', NULL, '{"error":"the ledger is locked"}', '5');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:01.158419', '2027-01-01 01:22:01.171766', 'hangs', 'true', '2027-01-01 01:22:01.176', NULL, NULL, NULL, '6');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:01.208118', '2027-01-01 01:22:01.280174', 'returns-nothing', 'true', NULL, '2027-01-01 01:22:01.277', NULL, '""', '8');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:01.334356', '2027-01-01 01:22:01.466553', 'returns-null-error', 'true', NULL, '2027-01-01 01:22:01.454', NULL, '{"error":null}', '10');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:01.33336', '2027-01-01 01:22:01.471401', 'returns-error-count', 'true', NULL, '2027-01-01 01:22:01.468', NULL, '{"error":0}', '9');
INSERT INTO scheduled_task_record VALUES ('2027-01-01 01:22:01.165349', '2027-01-01 01:22:03.251502', 'times-out', 'true', NULL, '2027-01-01 01:22:03.243', NULL, '{"error":"Task timed out"}', '7');
