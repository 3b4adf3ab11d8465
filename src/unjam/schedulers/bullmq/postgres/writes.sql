-- Each write is one statement that checks its own precondition, and gives a row only if it was made.
-- `NAME?` gives a row if the store shows it, and `undo NAME` takes it back. All get the queue, the id and the archive.
-- BullMQ's own functions check nothing, so the row is locked and checked before one is called.

-- name: remove
WITH gone AS (
  DELETE FROM job WHERE queue = %(queue)s AND id = %(id)s AND job::text = %(row)s
    AND NOT EXISTS (SELECT FROM job_dependency WHERE (parent_queue, parent_id) = (job.queue, job.id))
    AND (SELECT count(*) FROM job_log WHERE (queue, job_id) = (job.queue, job.id)) = cardinality(%(logs)s::text[])
  RETURNING *)
SELECT dedup_on_removal(queue, id, dedup_id),
  publish_event(queue, 'removed', jsonb_build_object('jobId', id, 'prev', state)) FROM gone

-- name: remove?
SELECT WHERE NOT EXISTS (SELECT FROM job WHERE queue = %(queue)s AND id = %(id)s AND added_at_ms = %(added)s)

-- name: undo remove
WITH back AS (
  INSERT INTO job SELECT (%(row)s::job).* WHERE NOT EXISTS (
    SELECT FROM event WHERE queue = %(queue)s AND created_at_ms >= %(at)s AND data ->> 'jobId' = %(id)s
      AND event IN ('added', 'completed', 'failed'))
  ON CONFLICT DO NOTHING RETURNING id),
logs AS (INSERT INTO job_log SELECT (line::job_log).* FROM back, unnest(%(logs)s::text[]) AS line),
keys AS (INSERT INTO dedup SELECT (key::dedup).* FROM back, unnest(%(keys)s::text[]) AS key ON CONFLICT DO NOTHING)
SELECT FROM back

-- name: release key
DELETE FROM dedup WHERE queue = %(queue)s AND dedup_id = %(id)s AND job_id = %(owner)s AND expire_at_ms IS NULL
  AND EXISTS (SELECT FROM job WHERE (queue, id) = (dedup.queue, job_id) AND state IN ('completed', 'failed') FOR SHARE)
RETURNING true

-- name: release key?
SELECT WHERE NOT EXISTS (SELECT FROM dedup WHERE queue = %(queue)s AND dedup_id = %(id)s AND job_id = %(owner)s)

-- name: undo release key
INSERT INTO dedup (queue, dedup_id, job_id) VALUES (%(queue)s, %(id)s, %(owner)s) ON CONFLICT DO NOTHING RETURNING true

-- name: arm
WITH armed AS (
  UPDATE scheduler SET next_run_ms = %(due)s, iteration_count = iteration_count + %(counted)s
  WHERE queue = %(queue)s AND scheduler_id = %(id)s AND md5(scheduler::text) = %(digest)s AND NOT EXISTS (
    SELECT FROM job WHERE queue = %(queue)s AND scheduler_id = %(id)s AND state NOT IN ('completed', 'failed'))
    AND NOT EXISTS (SELECT FROM job WHERE queue = %(queue)s AND id = %(tick)s)
  RETURNING *)
INSERT INTO job (
  queue, id, seq, name, state, data, opts, priority, delay_ms, max_attempts, added_at_ms, process_at_ms, scheduler_id)
SELECT queue, %(tick)s, nextval('job_seq'), name, 'delayed', coalesce(template_data, '{}'), %(opts)s::jsonb,
  %(priority)s, %(due)s::bigint - %(at)s, %(attempts)s, %(at)s, %(due)s, scheduler_id
FROM armed RETURNING pg_notify('bullmq_jobs', queue)

-- name: arm?
SELECT FROM scheduler WHERE queue = %(queue)s AND scheduler_id = %(id)s AND next_run_ms >= %(due)s
  AND (next_run_ms > %(due)s OR EXISTS (SELECT FROM job WHERE queue = %(queue)s AND id = %(tick)s))

-- name: undo arm
WITH gone AS (
  DELETE FROM job WHERE queue = %(queue)s AND id = %(tick)s AND added_at_ms = %(at)s AND attempts_started = 0
  RETURNING id)
UPDATE scheduler SET next_run_ms = %(score)s, iteration_count = iteration_count - %(counted)s
FROM gone WHERE queue = %(queue)s AND scheduler_id = %(id)s RETURNING true

-- name: requeue
SELECT move_active_to_wait(queue, id, '0', %(now)s) FROM (
  SELECT queue, id FROM job WHERE queue = %(queue)s AND id = %(id)s AND state = 'active'
    AND processed_at_ms = %(processed_at_ms)s AND coalesce(locked_until_ms, 0) < %(now)s FOR UPDATE) AS lost

-- name: retry
SELECT reprocess_job(queue, id, 'failed', %(is_lifo)s, false, false) FROM (
  SELECT queue, id FROM job WHERE queue = %(queue)s AND id = %(id)s AND state = 'failed'
    AND finished_at_ms = %(finished_at_ms)s AND attempts_started = %(attempts_started)s AND NOT EXISTS (
      SELECT FROM job_dependency
      WHERE (parent_queue, parent_id) = (job.queue, job.id) AND status IN ('pending', 'failed'))
  FOR UPDATE) AS failure

-- name: requeue?, retry?
SELECT WHERE NOT EXISTS (SELECT FROM job WHERE queue = %(queue)s AND id = %(id)s AND state::text = %(state)s
  AND added_at_ms = %(added)s AND attempts_started = %(attempts_started)s)

-- name: undo requeue, undo retry
UPDATE job SET state = %(state)s::job_state, seq = %(seq)s, process_at_ms = %(process_at_ms)s,
  processed_at_ms = %(processed_at_ms)s, finished_at_ms = %(finished_at_ms)s, failed_reason = %(failed_reason)s,
  stacktrace = %(stacktrace)s::jsonb, return_value = %(return_value)s::jsonb, lock_token = %(lock_token)s,
  locked_until_ms = %(locked_until_ms)s
WHERE queue = %(queue)s AND id = %(id)s AND state = 'waiting' AND added_at_ms = %(added)s
  AND attempts_started = %(attempts_started)s AND NOT %(rejoins)s
RETURNING true

-- name: add run
SELECT add_job(queue, %(id)s, name, coalesce(template_data, '{}'), %(opts)s::jsonb, %(priority)s, 0, %(at)s,
  %(attempts)s, NULL, NULL, NULL, NULL, NULL, false)
FROM scheduler WHERE queue = %(queue)s AND scheduler_id = %(member)s

-- name: add run?
SELECT FROM job WHERE queue = %(queue)s AND id = %(id)s
UNION SELECT FROM event WHERE queue = %(queue)s AND event = 'active' AND data ->> 'jobId' = %(id)s

-- name: undo add run
DELETE FROM job WHERE queue = %(queue)s AND id = %(id)s AND attempts_started = 0
RETURNING publish_event(queue, 'removed', jsonb_build_object('jobId', id, 'prev', state))

-- name: wake
SELECT pg_notify('bullmq_jobs', %(queue)s)

-- name: wake?
SELECT WHERE false

-- name: resume
SELECT pause(queue, false) FROM (SELECT queue FROM meta WHERE queue = %(queue)s AND field = 'paused' FOR UPDATE) AS flag

-- name: resume?
SELECT WHERE NOT EXISTS (SELECT FROM meta WHERE queue = %(queue)s AND field = 'paused')

-- name: undo resume
SELECT pause(%(queue)s, true)

-- name: lift cap
DELETE FROM meta WHERE queue = %(queue)s AND field = 'concurrency' AND value = %(cap)s
RETURNING pg_notify('bullmq_jobs', queue)

-- name: lift cap?
SELECT WHERE NOT EXISTS (SELECT FROM meta WHERE queue = %(queue)s AND field = 'concurrency' AND value = %(cap)s)

-- name: undo lift cap
INSERT INTO meta (queue, field, value) VALUES (%(queue)s, 'concurrency', %(cap)s) ON CONFLICT DO NOTHING RETURNING true
