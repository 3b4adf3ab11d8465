-- Queues a job again that no worker would ever take.
--
-- Arguments:  where it is (`active`, `paused`, or nothing for no state); its `processedOn` as the scan saw it.
-- Guarantee:  never a job that is locked, finished, in another state or started since. It keeps its delay and
--             priority, and a parent still waits for its children.
-- Uses: _placing

local origin, processed_on = take(), take()
local key = base .. id
local RECENT_EVENTS, HANDOVER_MS = 100, 30000

-- A BullMQ 4 worker moves a job to `active` first, and locks it with its next command.
local function is_being_handed_over()
  for _, event in ipairs(call("XREVRANGE", base .. "events", "+", now() - HANDOVER_MS, "COUNT", RECENT_EVENTS)) do
    local fields = event[2]
    if fields[3] == "jobId" and fields[4] == id then return fields[2] == "waiting" or fields[2] == "stalled" end
  end
  return false
end

local job = call("HMGET", key, "timestamp", "processedOn", "finishedOn", "delay", "priority", "rjk")
local created, started, finished, delay, priority, schedule = unpack(job)
if not created then return "its data is gone" end
if exists(id .. ":lock") then return "a worker holds its lock" end
if started ~= processed_on or (finished and not origin) then return "it has run since" end
if origin == "paused" and is_paused() then return "its queue is paused, and resuming runs it" end
for _, state in ipairs(STATES) do
  if state == origin then
    if not place_in(state, id) then return "it is no longer in " .. state end
  elseif place_in(state, id, origin == "paused") and not (origin and IS_FINISHED[state]) then
    return "it is in " .. state .. " now"
  end
end
if origin == "active" and is_being_handed_over() then return "a worker is just taking it" end
if not origin and schedule and not call("ZSCORE", base .. "repeat", schedule) then
  return "its schedule has been removed"
end

local due = (tonumber(started) or tonumber(created) or 0) + (tonumber(delay) or 0)
if origin then take_out(origin, id) end
if origin == "active" then
  call("SREM", base .. "stalled", id)
  make_ready(id, 0, true, "prev", "active") -- It has had its turn, so it goes first, as a stalled job does.
elseif exists(id .. ":dependencies") then
  call("ZADD", base .. "waiting-children", now(), id)
  emit("waiting-children", "jobId", id)
elseif not origin and due > now() then
  delay_until(id, due)
else
  make_ready(id, tonumber(priority) or 0, false)
end
return DONE
