-- Shared: puts an archived record back.
-- Uses: _record, _placing

-- True after an undo that was cut short before the journal heard of it.
local function is_restored(record)
  if not has_same_content(record) then return false end
  local state = state_of(record.id, STATES, record.ends_only)
  return record.scores[state] ~= nil or not (state or next(record.scores))
end

local function is_unused(record)
  local keys = call("EXISTS", record.key, record.key .. ":logs", record.key .. ":lock")
  return keys == 0 and not state_of(record.id, STATES, record.ends_only)
end

local function restore(record)
  if #record.fields > 0 then call("HSET", record.key, unpack(record.fields)) end
  for n = 1, #record.logs, 1000 do
    call("RPUSH", record.key .. ":logs", unpack(record.logs, n, math.min(n + 999, #record.logs)))
  end
  for state, score in pairs(record.scores) do
    if IS_LIST[state] then
      call("RPUSH", state == "active" and base .. state or ready_list(), record.id)
    else
      call("ZADD", base .. state, score, record.id)
    end
    if not IS_FINISHED[state] then wake() end
  end
  if record.dedup_key and not record.dedup_expiry then
    call("SET", base .. record.dedup_key, record.id, "NX")
  elseif record.dedup_key then
    local rest = record.dedup_expiry - now()
    if rest > 0 then call("SET", base .. record.dedup_key, record.id, "NX", "PX", rest) end
  end
end
