-- captured 2026-12-31T19:38:37.516096+00:00
CREATE TABLE apscheduler_jobs ("id" character varying(191), "next_run_time" double precision, "job_state" bytea);
INSERT INTO apscheduler_jobs VALUES ('new', '1798832296.187824', NULL);
INSERT INTO apscheduler_jobs VALUES ('paused', NULL, NULL);
INSERT INTO apscheduler_jobs VALUES ('works', '1798745919.866', NULL);
INSERT INTO apscheduler_jobs VALUES ('throws', '1798745919.90241', NULL);
INSERT INTO apscheduler_jobs VALUES ('hangs', '1798745919.914938', NULL);
INSERT INTO apscheduler_jobs VALUES ('guarded-works', '1798745920.004352', NULL);
INSERT INTO apscheduler_jobs VALUES ('guarded-throws', '1798745920.048016', NULL);
INSERT INTO apscheduler_jobs VALUES ('guarded-hangs', '1798745920.172577', NULL);
