-- captured 2026-12-31T19:56:00.988132+00:00
CREATE SCHEMA IF NOT EXISTS cron;
CREATE TABLE cron.job ("jobid" bigint, "schedule" text, "command" text, "nodename" text, "nodeport" integer, "database" text, "username" text, "active" boolean, "jobname" name);
INSERT INTO cron.job VALUES ('1', '* * * * *', 'SELECT ''private-4111''', NULL, NULL, 'postgres', 'postgres', 'true', 'works');
INSERT INTO cron.job VALUES ('2', '* * * * *', 'SELECT 1/0', NULL, NULL, 'postgres', 'postgres', 'true', 'throws');
INSERT INTO cron.job VALUES ('3', '* * * * *', 'SELECT pg_sleep(900)', NULL, NULL, 'postgres', 'postgres', 'true', 'hangs');
INSERT INTO cron.job VALUES ('4', '* * * * *', 'SELECT 1', NULL, NULL, 'gone', 'postgres', 'true', 'cannot-connect');
INSERT INTO cron.job VALUES ('7', '* * * * * *', 'SELECT 1', NULL, NULL, 'postgres', 'postgres', 'true', NULL);
INSERT INTO cron.job VALUES ('8', '@reboot', 'SELECT 1', NULL, NULL, 'postgres', 'postgres', 'true', 'at-boot');
INSERT INTO cron.job VALUES ('9', '0 7 * * *', 'SELECT 1', NULL, NULL, 'postgres', 'postgres', 'true', 'daily');
INSERT INTO cron.job VALUES ('5', '* * * * *', 'SELECT 1/0', NULL, NULL, 'postgres', 'postgres', 'false', 'paused');
CREATE TABLE cron.job_run_details ("jobid" bigint, "runid" bigint, "job_pid" integer, "database" text, "username" text, "command" text, "status" text, "return_message" text, "start_time" timestamp with time zone, "end_time" timestamp with time zone);
INSERT INTO cron.job_run_details VALUES ('2', '2', '28080', 'postgres', 'postgres', 'SELECT 1/0', 'failed', 'ERROR:  division by zero
', '2026-12-31 19:54:00.070725+00', '2026-12-31 19:54:00.089891+00');
INSERT INTO cron.job_run_details VALUES ('5', '3', '28082', 'postgres', 'postgres', 'SELECT 1/0', 'failed', 'ERROR:  division by zero
', '2026-12-31 19:54:00.070757+00', '2026-12-31 19:54:00.090224+00');
INSERT INTO cron.job_run_details VALUES ('6', '1', '28078', 'postgres', 'postgres', 'SELECT 1/0', 'failed', 'ERROR:  division by zero
', '2026-12-31 19:54:00.117895+00', '2026-12-31 19:54:00.127835+00');
INSERT INTO cron.job_run_details VALUES ('4', '4', NULL, 'gone', 'postgres', 'SELECT 1', 'failed', 'connection failed', NULL, NULL);
INSERT INTO cron.job_run_details VALUES ('3', '6', '28091', 'postgres', 'postgres', 'SELECT pg_sleep(900)', 'running', NULL, '2026-12-31 19:54:00.225697+00', NULL);
INSERT INTO cron.job_run_details VALUES ('1', '5', '28090', 'postgres', 'postgres', 'SELECT ''private-4111''', 'succeeded', '1 row', '2026-12-31 19:54:00.237792+00', '2026-12-31 19:54:00.243627+00');
INSERT INTO cron.job_run_details VALUES ('7', '7', '28096', 'postgres', 'postgres', 'SELECT 1', 'succeeded', '1 row', '2026-12-31 19:54:00.282297+00', '2026-12-31 19:54:00.284809+00');
INSERT INTO cron.job_run_details VALUES ('4', '9', NULL, 'gone', 'postgres', 'SELECT 1', 'failed', 'connection failed', NULL, NULL);
INSERT INTO cron.job_run_details VALUES ('2', '8', '29492', 'postgres', 'postgres', 'SELECT 1/0', 'failed', 'ERROR:  division by zero
', '2026-12-31 19:55:00.019103+00', '2026-12-31 19:55:00.026729+00');
INSERT INTO cron.job_run_details VALUES ('7', '11', '29495', 'postgres', 'postgres', 'SELECT 1', 'succeeded', '1 row', '2026-12-31 19:55:00.044857+00', '2026-12-31 19:55:00.045196+00');
INSERT INTO cron.job_run_details VALUES ('1', '10', '29494', 'postgres', 'postgres', 'SELECT ''private-4111''', 'succeeded', '1 row', '2026-12-31 19:55:00.056293+00', '2026-12-31 19:55:00.065301+00');
INSERT INTO cron.job_run_details VALUES ('2', '12', '30999', 'postgres', 'postgres', 'SELECT 1/0', 'failed', 'ERROR:  division by zero
', '2026-12-31 19:56:00.047717+00', '2026-12-31 19:56:00.07401+00');
INSERT INTO cron.job_run_details VALUES ('4', '13', NULL, 'gone', 'postgres', 'SELECT 1', 'failed', 'connection failed', NULL, NULL);
INSERT INTO cron.job_run_details VALUES ('1', '14', '31005', 'postgres', 'postgres', 'SELECT ''private-4111''', 'succeeded', '1 row', '2026-12-31 19:56:00.129212+00', '2026-12-31 19:56:00.157348+00');
INSERT INTO cron.job_run_details VALUES ('7', '15', '31010', 'postgres', 'postgres', 'SELECT 1', 'succeeded', '1 row', '2026-12-31 19:56:00.234142+00', '2026-12-31 19:56:00.239264+00');
