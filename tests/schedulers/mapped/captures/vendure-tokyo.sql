-- captured 2026-12-31T19:36:26.731576+00:00
CREATE TABLE scheduled_task_record ("createdAt" timestamp without time zone, "updatedAt" timestamp without time zone, "taskId" character varying, "enabled" boolean, "lockedAt" timestamp(3) without time zone, "lastExecutedAt" timestamp(3) without time zone, "manuallyTriggeredAt" timestamp(3) without time zone, "lastResult" json, "id" integer);
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.458046', '2026-12-31 13:35:01.473326', 'hangs', 'true', '2027-01-01 04:35:01.488', NULL, NULL, NULL, '4');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.859427', '2026-12-31 13:36:00.334307', 'clean-job-queue-index', 'true', NULL, '2027-01-01 04:36:00.328', NULL, '[]', '9');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:00.764892', '2026-12-31 13:36:00.592865', 'throws', 'true', NULL, '2027-01-01 04:36:00.592', NULL, '{"error":"the ledger is locked"}', '2');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:00.065324', '2026-12-31 13:36:00.636768', 'close-ledger', 'true', NULL, '2027-01-01 04:36:00.623', NULL, '{"closed":true}', '1');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.535316', '2026-12-31 13:36:00.843792', 'returns-nothing', 'true', NULL, '2027-01-01 04:36:00.842', NULL, '""', '5');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.675229', '2026-12-31 13:36:00.92557', 'returns-null-error', 'true', NULL, '2027-01-01 04:36:00.924', NULL, '{"error":null}', '6');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.752746', '2026-12-31 13:36:01.156032', 'returns-error-count', 'true', NULL, '2027-01-01 04:36:01.154', NULL, '{"error":0}', '7');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.797701', '2026-12-31 13:36:01.238896', 'returns-error-list', 'true', NULL, '2027-01-01 04:36:01.234', NULL, '["error"]', '8');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.863441', '2026-12-31 13:36:01.730342', 'returns-more-than-error', 'true', NULL, '2027-01-01 04:36:01.729', NULL, '{"error":"card 4242 was declined","charged":11}', '10');
INSERT INTO scheduled_task_record VALUES ('2026-12-31 13:35:01.27786', '2026-12-31 13:36:02.930792', 'times-out', 'true', NULL, '2027-01-01 04:36:02.916', NULL, '{"error":"Task timed out"}', '3');
