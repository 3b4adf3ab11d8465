-- Undoes resume. The jobs that have run since are not taken back.
--
-- Arguments:  the id is the queue's name; then the list that its jobs were in while it was paused, if it had any.
-- Guarantee:  never renames one list over another; may be run twice.
-- Uses: _placing

local list = take() or list_of_this_release()
if is_paused() then return DONE end
if exists("paused") then return "jobs are stranded in its paused list" end
call("HSET", meta, "paused", 1)
if list == "paused" and exists("wait") then call("RENAME", base .. "wait", base .. "paused") end
call("UNLINK", base .. "marker")
emit("paused")
return DONE
