-- Undoes lift_cap.
--
-- Arguments:  as there.
-- Guarantee:  never replaces a newer cap; may be run twice.

local archived, cap = take(), call("HGET", meta, "concurrency")
if cap and cap ~= archived then return "it has been given another concurrency since" end
call("HSET", meta, "concurrency", archived)
return DONE
