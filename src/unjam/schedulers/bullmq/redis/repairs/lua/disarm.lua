-- Undoes rearm.
--
-- Arguments:  as there.
-- Guarantee:  only while that tick is the schedule's current one and has not been started; may be run twice.

local score, _, due, fields = take(), take_list(), take(), take_list()
local _, is_counted = take(), take() == "1"
local name = "repeat:" .. id
local tick, is_new = name .. ":" .. due, #fields > 0
local current, state = tonumber(call("ZSCORE", base .. "repeat", id)), state_of(tick, QUEUED)

if exists(tick .. ":lock") or call("HEXISTS", base .. tick, "processedOn") == 1 then return "its run has started" end
if current == tonumber(score) and not state then return DONE end
if current ~= tonumber(due) or not state then return "its run has started, or the schedule has changed" end
for n = 1, #fields, 2 do
  if fields[n] == "timestamp" and call("HGET", base .. tick, "timestamp") ~= fields[n + 1] then
    return "the application has queued that run itself"
  end
end

take_out(state, tick)
if score then call("ZADD", base .. "repeat", score, id) else call("ZREM", base .. "repeat", id) end
if is_new then
  call("UNLINK", base .. tick, base .. tick .. ":logs")
  if is_counted then call("HINCRBY", base .. name, "ic", -1) end
  emit("removed", "jobId", tick, "prev", state)
end
return DONE
