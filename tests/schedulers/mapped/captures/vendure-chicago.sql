-- captured 2026-12-31T19:36:20.674113+00:00
CREATE TABLE scheduled_task_record ("createdAt" timestamp without time zone, "updatedAt" timestamp without time zone, "taskId" character varying, "enabled" boolean, "lockedAt" timestamp(3) without time zone, "lastExecutedAt" timestamp(3) without time zone, "manuallyTriggeredAt" timestamp(3) without time zone, "lastResult" json, "id" integer);
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.251134', '2026-12-31 19:36:00.668303', 'returns-error-count', 'true', NULL, '2026-12-31 13:36:00.661', NULL, '{"error":0}', '7');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.385336', '2026-12-31 19:36:00.690834', 'returns-error-list', 'true', NULL, '2026-12-31 13:36:00.686', NULL, '["error"]', '9');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.379197', '2026-12-31 19:36:00.703122', 'returns-more-than-error', 'true', NULL, '2026-12-31 13:36:00.702', NULL, '{"error":"card 4242 was declined","charged":11}', '8');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.026016', '2026-12-31 19:36:00.983604', 'returns-null-error', 'true', NULL, '2026-12-31 13:36:00.977', NULL, '{"error":null}', '1');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.389335', '2026-12-31 19:36:00.990623', 'clean-job-queue-index', 'true', NULL, '2026-12-31 13:36:00.989', NULL, '[]', '10');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.213814', '2026-12-31 19:36:01.624978', 'close-ledger', 'true', NULL, '2026-12-31 13:36:01.624', NULL, '{"closed":true}', '2');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.24227', '2026-12-31 19:36:01.636943', 'throws', 'true', NULL, '2026-12-31 13:36:01.636', NULL, '{"error":"the ledger is locked"}', '3');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.249449', '2026-12-31 19:36:01.792929', 'returns-nothing', 'true', NULL, '2026-12-31 13:36:01.789', NULL, '""', '6');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.24439', '2026-12-31 19:36:01.830529', 'hangs', 'true', '2026-12-31 13:36:01.848', NULL, NULL, NULL, '5');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 19:34:00.243631', '2026-12-31 19:36:02.193868', 'times-out', 'true', NULL, '2026-12-31 13:36:02.169', NULL, '{"error":"Task timed out"}', '4');
