-- Removes a global concurrency that lets no job start.
--
-- Arguments:  the id is the queue's name; then the cap as it was archived.
-- Guarantee:  never removes a cap above zero.
-- Uses: _placing

local archived, cap = take(), call("HGET", meta, "concurrency")
if cap ~= archived or (tonumber(cap) or 1) > 0 then return "its concurrency has been changed since" end
call("HDEL", meta, "concurrency")
wake()
return DONE
