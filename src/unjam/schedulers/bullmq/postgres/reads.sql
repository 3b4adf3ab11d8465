-- What a scan, `show` and `retry` read. A scan asks once for all its queues.

-- name: search path
SELECT set_config('search_path', quote_ident(%(schema)s), true)

-- name: queues
-- No table lists them. This steps through the key of `job` from queue to queue.
WITH RECURSIVE used AS (
  SELECT min(queue) AS queue FROM job
  UNION ALL SELECT (SELECT min(queue) FROM job WHERE queue > used.queue) FROM used WHERE used.queue IS NOT NULL)
SELECT queue FROM used WHERE queue IS NOT NULL UNION SELECT queue FROM meta UNION SELECT queue FROM scheduler

-- name: connections
SELECT application_name FROM pg_stat_activity WHERE datname = current_database() AND application_name <> ''

-- name: settings
SELECT queue, field, value FROM meta WHERE queue = ANY(%(queues)s)
UNION ALL SELECT queue, 'points', points::text FROM rate_limit WHERE queue = ANY(%(queues)s)
UNION ALL SELECT queue, 'window ends', least(expire_at_ms, %(latest)s)::text FROM rate_limit WHERE queue = ANY(%(queues)s)

-- name: counts
SELECT queue, state::text, priority > 0 AS has_priority, count(*) AS size,
  count(*) FILTER (WHERE state = 'delayed' AND process_at_ms <= %(now)s) AS overdue
FROM job WHERE queue = ANY(%(queues)s) GROUP BY 1, 2, 3

-- name: unreadable
-- Rows that lack a time, or have one that no clock gave. Judging by them would hide faults or invent some.
-- A schedule cannot be judged without its own row, or without a tick that no later one has finished after.
SELECT queue, id, CASE WHEN NOT EXISTS (
  SELECT FROM job AS later WHERE (queue, scheduler_id) = (job.queue, job.scheduler_id) AND id > job.id
    AND state IN ('completed', 'failed')) THEN scheduler_id END AS scheduler_id
FROM job WHERE queue = ANY(%(queues)s) AND (
  least(added_at_ms, process_at_ms, processed_at_ms, finished_at_ms, locked_until_ms) < 0
  OR greatest(added_at_ms, processed_at_ms, finished_at_ms) > %(horizon)s
  OR greatest(process_at_ms, locked_until_ms, delay_ms) > %(latest)s OR delay_ms < -%(now)s
  OR CASE state::text WHEN 'delayed' THEN process_at_ms WHEN 'active' THEN processed_at_ms
    WHEN 'completed' THEN finished_at_ms WHEN 'failed' THEN finished_at_ms ELSE added_at_ms END IS NULL)
UNION ALL SELECT queue, NULL, scheduler_id FROM scheduler
WHERE queue = ANY(%(queues)s) AND (
  coalesce(next_run_ms, 0) NOT BETWEEN 1 AND %(latest)s OR least(end_date_ms, limit_count) < 0
  OR (pattern IS NULL AND coalesce(every_ms, 0) NOT BETWEEN 1 AND %(latest)s))

-- name: schedules
SELECT queue, scheduler_id, name, next_run_ms, pattern, every_ms AS every, tz, end_date_ms AS "endDate",
  limit_count AS limit, iteration_count AS count,
  CASE WHEN count(*) OVER (PARTITION BY queue, name) > 1
    THEN sha256(convert_to(coalesce(template_data, '{}')::text, 'UTF8')) END AS payload
FROM scheduler WHERE queue = ANY(%(queues)s) ORDER BY queue, scheduler_id

-- name: unfinished
-- Every tick and extra run, what is running, what is next in line, and what has waited longest.
WITH wanted AS (
  SELECT queue, id FROM job
  WHERE queue = ANY(%(queues)s) AND state IN ('waiting', 'delayed', 'active')
    AND (scheduler_id IS NOT NULL OR state = 'active' OR starts_with(id, 'run-now:'))
  UNION SELECT each, id FROM unnest(%(queues)s::text[]) AS each, LATERAL (
    (SELECT id FROM job WHERE queue = each AND state = 'waiting' ORDER BY priority, seq LIMIT 50)
    UNION (SELECT id FROM job WHERE queue = each AND state = 'waiting' ORDER BY abs(greatest(seq, -9223372036854775807)) LIMIT 50)
    UNION (SELECT id FROM job WHERE queue = each AND state = 'delayed' AND process_at_ms <= %(now)s
           ORDER BY process_at_ms LIMIT 50)) AS line)
SELECT queue, state::text, priority, process_at_ms, locked_until_ms, progress IS NOT NULL AS has_progress, {record}
FROM job JOIN wanted USING (queue, id) ORDER BY priority, seq

-- name: events
SELECT each AS queue, newest.* FROM unnest(%(queues)s::text[]) AS each, LATERAL (
  SELECT id, created_at_ms, event, data ->> 'jobId' AS "jobId", left(data ->> 'failedReason', 4000) AS "failedReason",
    data ->> 'deduplicationId' AS "deduplicationId"
  FROM event WHERE queue = each ORDER BY id DESC LIMIT %(most)s) AS newest

-- name: newest events
SELECT each AS queue, (SELECT max(id) FROM event WHERE queue = each) AS id FROM unnest(%(queues)s::text[]) AS each

-- name: next events
-- For the listener: of each queue, those from one id to another.
SELECT each, next.* FROM unnest(%(queues)s::text[], %(firsts)s::bigint[], %(lasts)s::bigint[]) AS wanted (each, first, last),
LATERAL (
  SELECT id, created_at_ms, event, data ->> 'jobId', left(coalesce(data ->> 'name', data ->> 'failedReason'), 4000)
  FROM event WHERE queue = each AND id BETWEEN first AND last ORDER BY id LIMIT %(most)s) AS next
ORDER BY id

-- name: completed
-- A queue's newest, and each schedule's.
WITH wanted AS (
  SELECT each AS queue, id FROM unnest(%(queues)s::text[]) AS each, LATERAL (
    SELECT id FROM job WHERE queue = each AND state = 'completed' ORDER BY finished_at_ms DESC LIMIT %(newest)s) AS last
  UNION SELECT queue, id FROM (
    SELECT queue, id, scheduler_id, row_number() OVER (
      PARTITION BY queue, rtrim(id, '0123456789') ORDER BY finished_at_ms DESC) AS place
    FROM job WHERE queue = ANY(%(queues)s) AND state = 'completed'
      AND (scheduler_id IS NOT NULL OR starts_with(id, 'run-now:'))) AS ticks
  WHERE place <= CASE WHEN scheduler_id = ANY(%(slow)s::text[]) THEN 100 ELSE 2 END)
SELECT queue, {record} FROM job JOIN wanted USING (queue, id) ORDER BY finished_at_ms DESC

-- name: completed ticks
SELECT queue, id FROM job
WHERE queue = ANY(%(queues)s) AND state = 'completed' AND scheduler_id IS NOT NULL AND finished_at_ms > %(since)s

-- name: failed
SELECT id, left(name, 400) AS name, left(failed_reason, 4000) AS reason FROM job
WHERE queue = %(queue)s AND state = 'failed' ORDER BY finished_at_ms DESC

-- name: finished
SELECT queue, state::text, {record}
FROM job JOIN unnest(%(queues)s::text[], %(ids)s::text[]) AS wanted (queue, id) USING (queue, id)
WHERE state IN ('completed', 'failed')

-- name: stale keys
-- A key whose job is gone is cleared by the next add.
SELECT job.queue, dedup.dedup_id AS key, {record} FROM dedup JOIN job ON (job.queue, job.id) = (dedup.queue, job_id)
WHERE dedup.queue = ANY(%(queues)s) AND expire_at_ms IS NULL AND state IN ('completed', 'failed')

-- name: stuck parents
-- With one child that has finished or is gone, or with nothing left to wait for.
SELECT job.queue, child_key, child_queue, child_id, {record} FROM job LEFT JOIN LATERAL (
  SELECT child_key, child_queue, child_id FROM job_dependency
  WHERE (parent_queue, parent_id, status) = (job.queue, job.id, 'pending') AND NOT EXISTS (
    SELECT FROM job AS child WHERE (queue, id) = (child_queue, child_id) AND state NOT IN ('completed', 'failed'))
  LIMIT 1) AS lost ON true
WHERE job.queue = ANY(%(queues)s) AND state = 'waiting-children' AND (child_key IS NOT NULL OR NOT EXISTS (
  SELECT FROM job_dependency WHERE (parent_queue, parent_id, status) = (job.queue, job.id, 'pending')))
ORDER BY added_at_ms LIMIT %(most)s

-- name: past runs
SELECT state::text, CASE WHEN state <> 'completed' THEN left(stacktrace ->> -1, 262144) END AS stack, {record} FROM job
WHERE queue = %(queue)s AND (finished_at_ms IS NOT NULL OR (failed_reason IS NOT NULL AND state <> 'active'))
  AND (id = ANY(%(ids)s::text[]) OR CASE WHEN %(member)s::text IS NULL THEN name = %(name)s AND scheduler_id IS NULL
    ELSE scheduler_id = %(member)s OR rtrim(id, '0123456789') = 'run-now:' || %(member)s || ':' END)
ORDER BY id = ANY(%(ids)s::text[]) DESC, coalesce(finished_at_ms, processed_at_ms) DESC LIMIT %(most)s

-- name: failed page
SELECT id, finished_at_ms, left(name, 400) AS name, left(failed_reason, 4000) AS reason, scheduler_id,
  EXISTS (SELECT FROM job_dependency
          WHERE (parent_queue, parent_id) = (job.queue, job.id) AND status IN ('pending', 'failed')) AS lacks_results
FROM job WHERE queue = %(queue)s AND state = 'failed' AND finished_at_ms BETWEEN %(at)s AND %(until)s
  AND (finished_at_ms, id) > (%(at)s, %(id)s)
ORDER BY finished_at_ms, id LIMIT %(most)s

-- name: whole rows
-- As text, which gives the same row back. It stops at a size, but never before the first.
SELECT * FROM (
  SELECT *, sum(length("row")) OVER (ORDER BY id) - length("row") AS before FROM (
    SELECT id, added_at_ms AS added, finished_at_ms, job::text AS "row",
      ARRAY(SELECT job_log::text FROM job_log WHERE (queue, job_id) = (job.queue, job.id)) AS logs,
      ARRAY(SELECT dedup::text FROM dedup WHERE (queue, dedup_id, job_id) = (job.queue, job.dedup_id, job.id)) AS keys,
      parent_id IS NOT NULL
        OR EXISTS (SELECT FROM job_dependency WHERE (parent_queue, parent_id) = (job.queue, job.id)) AS is_in_flow
    FROM job WHERE queue = %(queue)s AND id = ANY(%(ids)s) AND state IN ('completed', 'failed')) AS jobs) AS sized
WHERE before < %(bytes)s ORDER BY id

-- name: places
-- All that queueing a job again changes in its row.
SELECT id, state::text, seq, added_at_ms AS added, attempts_started, process_at_ms, processed_at_ms, finished_at_ms,
  failed_reason, stacktrace::text, return_value::text, lock_token, locked_until_ms,
  coalesce(opts -> 'lifo' = 'true', false) AS is_lifo,
  EXISTS (SELECT FROM job_dependency WHERE (child_queue, child_id, status) = (job.queue, job.id, 'failed')) AS rejoins
FROM job WHERE queue = %(queue)s AND id = ANY(%(ids)s) ORDER BY array_position(%(ids)s::text[], id)

-- name: definition
SELECT md5(scheduler::text) AS digest, next_run_ms, name, pattern, every_ms AS every, tz, start_date_ms AS "startDate",
  end_date_ms AS "endDate", limit_count AS limit, iteration_count AS ic, offset_ms AS offset,
  CASE WHEN %(with_data)s THEN coalesce(template_data, '{}')::text END AS data, template_opts::text AS opts,
  (SELECT max(substring(id FROM ':(\d{1,15})$')::bigint) FROM job
   WHERE (queue, scheduler_id) = (scheduler.queue, scheduler.scheduler_id)) AS last_tick,
  (SELECT opts::text FROM job WHERE (queue, scheduler_id) = (scheduler.queue, scheduler.scheduler_id)
   ORDER BY id = 'repeat:' || scheduler_id || ':' || next_run_ms DESC, added_at_ms DESC LIMIT 1) AS tick_options
FROM scheduler WHERE queue = %(queue)s AND scheduler_id = %(member)s

-- name: cap
SELECT value FROM meta WHERE queue = %(queue)s AND field = 'concurrency'
