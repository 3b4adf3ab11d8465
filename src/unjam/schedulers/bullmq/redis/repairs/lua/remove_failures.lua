-- Removes many plain failed jobs, with a fraction of the commands that remove_record needs for them.
--
-- Arguments:  four lists, with an item for each job: its id; its score in `failed`; the number of its fields; and its
--             fields and values, joined by NUL.
-- Guarantee:  all or nothing. It deletes only what the archive holds, and never a job that is locked, has logs or
--             children, or is in another state. After any other reply than "done", remove_record judges each job.

local ids, scores, sizes, contents = take_list(), take_list(), take_list(), take_list()
local SIDE_KEYS = { ":lock", ":logs", ":dependencies", ":processed", ":failed", ":unsuccessful" }
local NOT_PLAIN = "they are not all as they were read"

local keys, side_keys = {}, {}
for n, score in ipairs(call("ZMSCORE", base .. "failed", unpack(ids))) do
  local key = base .. ids[n]
  local stored = call("HGETALL", key)
  if #stored ~= 2 * sizes[n] or table.concat(stored, "\0") ~= contents[n] then return NOT_PLAIN end
  if tonumber(score) ~= tonumber(scores[n]) then return NOT_PLAIN end
  keys[n] = key
  for m = 1, #SIDE_KEYS do side_keys[(n - 1) * #SIDE_KEYS + m] = key .. SIDE_KEYS[m] end
end
if call("EXISTS", unpack(side_keys)) > 0 then return NOT_PLAIN end
for _, state in ipairs(STATES) do
  for _, job in ipairs(state ~= "failed" and exists(state) and ids or {}) do
    if place_in(state, job, true) then return NOT_PLAIN end
  end
end

-- The first write only frees memory, after which a server that is out of memory lets the script finish.
call("UNLINK", unpack(keys))
call("ZREM", base .. "failed", unpack(ids))
for _, job in ipairs(ids) do emit("removed", "jobId", job, "prev", "failed") end
return DONE
