-- Undoes rearm.
--
-- Arguments:  as there.
-- Guarantee:  only while that tick is the schedule's current one and has not been started; may be run twice.

local score, series, due, fields = take(), take(), take(), take_list()
local tick = series .. due
local current, state = tonumber(call("ZSCORE", base .. "repeat", id)), state_of(tick, QUEUED)

if exists(tick .. ":lock") or call("HEXISTS", base .. tick, "processedOn") == 1 then return "its run has started" end
if current == tonumber(score) and not state_of(tick, STATES) then return DONE end
if current ~= tonumber(due) or not state then return "its run has started, or the schedule has been changed" end
for n = 1, #fields, 2 do
  if fields[n] == "timestamp" and call("HGET", base .. tick, "timestamp") ~= fields[n + 1] then
    return "the application has since armed it itself"
  end
end

take_out(state, tick)
call("ZADD", base .. "repeat", score, id)
if #fields > 0 then call("UNLINK", base .. tick) end
return DONE
