-- Resumes a paused queue.
--
-- Arguments:  the id is the queue's name.
-- Guarantee:  every job of `paused` and of `wait` ends in `wait`, those of `paused` first. While both lists are long it
--             moves a part, leaves the queue paused and replies "again".
-- Uses: _placing

local MAX_MOVES = 1000
local paused, wait = base .. "paused", base .. "wait"
if not is_paused() then return "it is no longer paused" end

-- Something is freed first, so that a server that is out of memory does not stop the script half way.
if call("LLEN", paused) > MAX_MOVES and exists("wait") then
  for _ = 1, math.min(call("LLEN", wait), MAX_MOVES) do call("LPUSH", paused, call("RPOP", wait)) end
  if exists("wait") then return "again" end
end
call("HDEL", meta, "paused")
if exists("wait") then
  for _ = 1, call("LLEN", paused) do call("RPUSH", wait, call("LPOP", paused)) end
elseif exists("paused") then
  call("RENAME", paused, wait)
end
emit("resumed")
wake()
return DONE
