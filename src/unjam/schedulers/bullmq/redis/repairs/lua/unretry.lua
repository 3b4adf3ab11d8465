-- Undoes retry.
--
-- Arguments:  as there.
-- Guarantee:  only while the job is queued and has not been started again; may be run twice.
-- Uses: _retrying

local job = take_retry()
if not has_same_attempts(job) or exists(id .. ":lock") then return "it has run since then" end
if tonumber(call("ZSCORE", base .. "failed", id)) == tonumber(job.score) then return DONE end
if call("HEXISTS", job.key, "processedOn") == 1 then return "it has run since then" end
local state = state_of(id, READY, true) or state_of(id, READY)
if not state then return "it is no longer queued" end
if job.parent and call("SCARD", job.parent .. ":dependencies") == 1 then
  local parent = cjson.decode(call("HGET", job.key, "parent"))
  if call("ZSCORE", parent.queueKey .. ":waiting-children", parent.id) then
    return "it is the last child that its parent waits for"
  end
end

call("ZADD", base .. "failed", job.score, id)
take_out(state, id)
if #job.cleared > 0 then call("HSET", job.key, unpack(job.cleared)) end
if job.parent and call("SREM", job.parent .. ":dependencies", job.key) == 1 then
  if job.is_noted_by_time then
    call("ZADD", job.notes, job.note, job.key)
  else
    call("HSET", job.notes, job.key, job.note)
  end
end
emit("unqueued", "jobId", id) -- BullMQ has no event for this, and the job's last one would say that it waits.
return DONE
