-- Undoes requeue.
--
-- Arguments:  as there.
-- Guarantee:  only while the job has not been started again; may be run twice.

local origin, processed_on = take(), take()
if not exists(id) or exists(id .. ":lock") or call("HGET", base .. id, "processedOn") ~= processed_on then
  return "it has run since then"
end
local state = state_of(id, STATES)
if state == origin then return DONE end
if not state or state == "active" or IS_FINISHED[state] then return "it is no longer queued" end
take_out(state, id)
if origin then call("RPUSH", base .. origin, id) end
emit("unqueued", "jobId", id) -- BullMQ has no event for this, and the job's last one would say that it waits.
return DONE
