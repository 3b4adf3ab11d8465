-- Adds one plain job, which belongs to no schedule.
--
-- Arguments:  a new id; a list of the job's fields and values.
-- Guarantee:  touches no schedule and no other job. A paused queue stays paused.
-- Uses: _placing

if exists(id) then return "its id is taken" end
add_job(id, take_list())
make_ready(id, tonumber(call("HGET", base .. id, "priority")) or 0, false)
return DONE
