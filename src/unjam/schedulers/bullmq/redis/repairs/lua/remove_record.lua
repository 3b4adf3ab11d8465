-- Removes a finished job, or an id that has no job.
--
-- Arguments:  a record.
-- Guarantee:  deletes only what the archive holds. Never a job that is locked, in a flow, or in any other state.
-- Uses: _record

local record = take_record()
-- Taking a dangling id out of its list also shows that it was there, and saves a pass through that list.
local list = #record.fields == 0 and (record.scores.wait and "wait" or record.scores.paused and "paused")
local obstacle = obstacle_to_erasing(record, list)
if obstacle then return obstacle end
if list and take_out(list, record.id, true) == 0 then return "it is no longer in " .. list end
erase(record, list)
return DONE
