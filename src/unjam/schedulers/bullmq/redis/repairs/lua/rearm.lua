-- Arms the next tick of a job scheduler whose chain has broken.
--
-- Arguments:  the id is the member of `repeat`; its score as the scan saw it; a list of its definition's fields and
--             values; the time in the tick's id; a list of the tick's fields and values, empty if its hash exists; how
--             long after that time it runs; 1 if it adds to the schedule's count, and does not replace a lost tick.
-- Guarantee:  only while score and definition are unchanged and the tick of that score is not live. It overwrites no
--             hash, and never queues a tick that has been started.
-- Uses: _placing

local score, definition, due, fields = take(), take_list(), take(), take_list()
local offset, is_counted = tonumber(take()), take() == "1"
local name = "repeat:" .. id
local tick = name .. ":" .. due

if tonumber(call("ZSCORE", base .. "repeat", id)) ~= tonumber(score) or not hash_is(base .. name, definition) then
  return "the schedule has changed"
end
local last = score and name .. ":" .. score
if last and call("HEXISTS", base .. last, "timestamp") == 1 and is_live(last) then return "its next run is queued again" end

local state, is_new = state_of(tick, STATES), #fields > 0
if exists(tick) == is_new or exists(tick .. ":lock") or call("HEXISTS", base .. tick, "processedOn") == 1 then
  return "its next run has changed since it was read"
end
if is_new and state and state ~= "delayed" then return "the id of its next run is in " .. state .. " without a job" end

call("ZADD", base .. "repeat", due, id)
if is_new and is_counted then call("HINCRBY", base .. name, "ic", 1) end
if is_new then add_job(tick, fields) end
if is_new or not state then delay_until(tick, due + offset) end
return DONE
