-- Undoes add_run.
--
-- Arguments:  the job's id.
-- Guarantee:  only while the job is queued and has never been started.

local state = state_of(id, QUEUED)
if not state or exists(id .. ":lock") or call("HEXISTS", base .. id, "processedOn") == 1 then
  return "it has run since then, or has been removed"
end
take_out(state, id)
call("UNLINK", base .. id, base .. id .. ":logs")
emit("removed", "jobId", id, "prev", state)
return DONE
