-- Resumes a paused queue.
--
-- Arguments:  the id is the queue's name.
-- Guarantee:  every job of `paused` and of `wait` ends in `wait`, those of `paused` first. While both lists hold jobs
--             it moves a part, leaves the queue paused and replies "again".
-- Uses: _placing

local MAX_MOVES = 1000
local paused, wait = base .. "paused", base .. "wait"
if not is_paused() then return "it is no longer paused" end

-- Bull 3 retries into `wait` during a pause, and its own resume drops those.
if exists("paused") then
  for _ = 1, math.min(call("LLEN", wait), MAX_MOVES) do call("LPUSH", paused, call("RPOP", wait)) end
  if exists("wait") then return "again" end
end
call("UNLINK", base .. "meta-paused")
call("HDEL", meta, "paused")
if exists("paused") then call("RENAME", paused, wait) end
redis.pcall("PUBLISH", base .. "resumed", "resumed")
return DONE
