-- Removes a finished job, or an id that has no job.
--
-- Arguments:  a record.
-- Guarantee:  deletes only what the archive holds. Never a job that is locked, in a flow, or in any other state.
-- Uses: _record

local record = take_record()
local obstacle = obstacle_to_erasing(record)
if obstacle then return obstacle end
erase(record)
return DONE
