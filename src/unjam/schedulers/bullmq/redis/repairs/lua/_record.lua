-- Shared: compares a job with its archive, and erases it.
--
-- A record is: its id; 1 if it is enough to search the ends of a long list for it; a list of states and scores; a list
-- of fields and values; a list of large fields and their lengths; the number of its log lines; a list of the last of
-- them; the deduplication key that it owns; and when that expires.

local function take_record()
  local record = { id = take(), ends_only = take() == "1", scores = {} }
  local states = take_list()
  for n = 1, #states, 2 do record.scores[states[n]] = states[n + 1] end
  record.key, record.fields, record.large = base .. record.id, take_list(), take_list()
  record.log_length, record.logs = tonumber(take()), take_list()
  record.dedup_key, record.dedup_expiry = take(), tonumber(take())
  return record
end

local function has_same_content(record)
  if not hash_is(record.key, record.fields, #record.large / 2) then return false end
  for n = 1, #record.large, 2 do
    if call("HSTRLEN", record.key, record.large[n]) ~= tonumber(record.large[n + 1]) then return false end
  end
  if call("LLEN", record.key .. ":logs") ~= record.log_length then return false end
  for n, line in ipairs(#record.logs > 0 and call("LRANGE", record.key .. ":logs", -#record.logs, -1) or {}) do
    if line ~= record.logs[n] then return false end
  end
  return true
end

-- Removing a child runs its parent without its result, and removing a parent orphans its children.
local function is_in_a_flow(key)
  local parent = call("HMGET", key, "parentKey", "parent")
  local children = call("EXISTS", key .. ":dependencies", key .. ":processed", key .. ":failed", key .. ":unsuccessful")
  return parent[1] or parent[2] or children > 0
end

-- The list `unsearched` is taken to hold it.
local function obstacle_to_erasing(record, unsearched)
  local has_hash = #record.fields > 0
  if exists(record.id .. ":lock") then return "a worker holds its lock" end
  if not has_same_content(record) then
    return has_hash and not exists(record.id) and "it is already gone" or "it has changed since it was read"
  end
  if has_hash and is_in_a_flow(record.key) then return "it has a parent or children" end
  for _, state in ipairs(STATES) do
    local place, archived = state == unsearched or place_in(state, record.id, record.ends_only), record.scores[state]
    if place and not archived then return "it is also in " .. state end
    if archived and not (place == true or (place and tonumber(place) == tonumber(archived))) then
      return "it is no longer in " .. state
    end
  end
end

-- The first write only frees memory, after which a server that is out of memory lets the script finish.
local function erase(record, already_left)
  local keys_removed = call("UNLINK", record.key, record.key .. ":logs")
  local last_state = "unknown"
  for _, state in ipairs(STATES) do
    if record.scores[state] then
      last_state = state
      if state ~= already_left then take_out(state, record.id, true) end
    end
  end
  -- A key with a parked payload is left to release_dedup_key, which archives both.
  local key = record.dedup_key
  if key and call("GET", base .. key) == record.id and not exists("dn:" .. key:sub(4)) then
    call("UNLINK", base .. key)
  end
  if keys_removed > 0 then emit("removed", "jobId", record.id, "prev", last_state) end
end
