-- Arms the next tick of a repeatable whose chain has broken.
--
-- Arguments:  the id is the member of `repeat`; its score as the scan saw it; what its ticks' ids start with; when
--             the tick is due; a list of the tick's fields and values, empty if its hash exists.
-- Guarantee:  only while the score is unchanged and the tick of that score is not live. It overwrites no hash, and
--             never queues a tick that has been started.
-- Uses: _placing

local score, series, due, fields = take(), take(), take(), take_list()
local tick, last, is_new = series .. due, series .. score, #fields > 0

if tonumber(call("ZSCORE", base .. "repeat", id)) ~= tonumber(score) then return "the schedule has changed" end
if call("HEXISTS", base .. last, "timestamp") == 1 and is_live(last) then return "it is armed again" end
if exists(tick) == is_new or exists(tick .. ":lock") or call("HEXISTS", base .. tick, "processedOn") == 1 then
  return "its next tick has changed since it was read"
end
local state = state_of(tick, STATES)
if state and not (is_new and state == "delayed") then return "its next tick is in " .. state end

if is_new then add_job(tick, fields) end
call("ZADD", base .. "repeat", due, id)
delay_until(tick, tonumber(due))
return DONE
