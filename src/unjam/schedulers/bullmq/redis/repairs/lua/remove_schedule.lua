-- Removes a schedule: its member of `repeat`, its definition and its queued ticks.
--
-- Arguments:  the id is the member; its score; a list of its definition's fields and values; the number of its queued
--             ticks, and a record of each.
-- Guarantee:  all or nothing, and only what the archive holds. A running tick finishes, and arms no other.
-- Uses: _record

local score, definition, ticks = take(), take_list(), {}
local key = base .. "repeat:" .. id
if tonumber(call("ZSCORE", base .. "repeat", id)) ~= tonumber(score) or not hash_is(key, definition) then
  return "the schedule has changed; try again"
end
for n = 1, tonumber(take()) do
  ticks[n] = take_record()
  if obstacle_to_erasing(ticks[n]) then return "one of its queued runs has changed; try again" end
end

call("ZREM", base .. "repeat", id)
call("UNLINK", key)
for _, tick in ipairs(ticks) do erase(tick) end
return DONE
