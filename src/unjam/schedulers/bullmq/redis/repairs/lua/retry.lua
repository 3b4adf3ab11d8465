-- Queues a failed job again.
--
-- Arguments:  see _retrying.
-- Guarantee:  only for the failure that was shown, and only once. Never a job that is locked or also queued, nor a
--             parent that lacks a child's result. A paused queue stays paused.
-- Uses: _placing, _retrying

local job = take_retry()
if tonumber(call("ZSCORE", base .. "failed", id)) ~= tonumber(job.score) or not has_same_attempts(job) then
  return "it has been retried or removed since it was shown"
end
if exists(id .. ":lock") then return "a worker holds its lock" end
if call("EXISTS", job.key .. ":dependencies", job.key .. ":unsuccessful") > 0 then
  return "its children have not all succeeded; retry them first"
end
local state = state_of(id, LIVE, job.ends_only)
if state then return "it is also in " .. state end

-- The first write takes memory, so that a server which has none refuses before anything has changed.
make_ready(id, job.priority, job.is_lifo, "prev", "failed")
call("ZREM", base .. "failed", id)
call("HDEL", job.key, "finishedOn", "processedOn", "failedReason")
if job.parent and call(job.is_noted_by_time and "ZREM" or "HDEL", job.notes, job.key) == 1 then
  call("SADD", job.parent .. ":dependencies", job.key)
end
return DONE
