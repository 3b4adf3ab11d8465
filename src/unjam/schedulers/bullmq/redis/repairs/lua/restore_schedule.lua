-- Undoes remove_schedule. A tick that has become due in the meantime runs at once.
--
-- Arguments:  as there, with the records whole.
-- Guarantee:  all or nothing, and overwrites nothing; may be run twice.
-- Uses: _restoring

local score, definition, ticks = take(), take_list(), {}
local key = base .. "repeat:" .. id
local current = call("ZSCORE", base .. "repeat", id)
if current or call("EXISTS", key) == 1 then
  local is_as_archived = tonumber(current) == tonumber(score) and hash_is(key, definition)
  return is_as_archived and DONE or "the schedule has been added again"
end
for n = 1, tonumber(take()) do
  ticks[n] = take_record()
  if not is_unused(ticks[n]) then return "the id of its next run has been used again" end
end

if score then call("ZADD", base .. "repeat", score, id) end
if #definition > 0 then call("HSET", key, unpack(definition)) end
for _, tick in ipairs(ticks) do restore(tick) end
return DONE
