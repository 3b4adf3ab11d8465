-- captured 2026-12-31T19:36:14.443451+00:00
CREATE TABLE scheduled_task_record ("createdAt" timestamp without time zone, "updatedAt" timestamp without time zone, "taskId" character varying, "enabled" boolean, "lockedAt" timestamp(3) without time zone, "lastExecutedAt" timestamp(3) without time zone, "manuallyTriggeredAt" timestamp(3) without time zone, "lastResult" json, "id" integer);
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.361589', '2026-12-31 19:36:00.321543', 'returns-more-than-error', 'true', NULL, '2026-12-31 19:36:00.309', NULL, '{"error":"card 4242 was declined","charged":11}', '6');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.245413', '2026-12-31 19:36:00.419372', 'returns-error-count', 'true', NULL, '2026-12-31 19:36:00.414', NULL, '{"error":0}', '2');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.039132', '2026-12-31 19:36:00.468887', 'returns-null-error', 'true', NULL, '2026-12-31 19:36:00.457', NULL, '{"error":null}', '1');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.42061', '2026-12-31 19:36:00.486344', 'returns-error-list', 'true', NULL, '2026-12-31 19:36:00.469', NULL, '["error"]', '8');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.431099', '2026-12-31 19:36:00.487411', 'returns-nothing', 'true', NULL, '2026-12-31 19:36:00.486', NULL, '""', '9');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.455588', '2026-12-31 19:36:01.379551', 'clean-job-queue-index', 'true', NULL, '2026-12-31 19:36:01.361', NULL, '[]', '10');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.335704', '2026-12-31 19:36:01.69039', 'close-ledger', 'true', NULL, '2026-12-31 19:36:01.686', NULL, '{"closed":true}', '3');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.334685', '2026-12-31 19:36:01.737134', 'throws', 'true', NULL, '2026-12-31 19:36:01.735', NULL, '{"error":"the ledger is locked"}', '4');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.356433', '2026-12-31 19:36:02.413513', 'times-out', 'true', NULL, '2026-12-31 19:36:02.406', NULL, '{"error":"Task timed out"}', '5');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:33:00.36408', '2026-12-31 19:35:00.586492', 'hangs', 'true', '2026-12-31 19:35:00.615', NULL, NULL, NULL, '7');
