-- Undoes resume. The jobs that have run since are not taken back.
--
-- Arguments:  the id is the queue's name.
-- Guarantee:  never renames one list over another; may be run twice.
-- Uses: _placing

if is_paused() then return DONE end
if exists("paused") then return "jobs are stranded in its paused list" end
call("SET", base .. "meta-paused", 1)
call("HSET", meta, "paused", 1)
if exists("wait") then call("RENAME", base .. "wait", base .. "paused") end
redis.pcall("PUBLISH", base .. "paused", "paused")
return DONE
