-- Comes before every script: its arguments, and what BullMQ's own scripts expect of a queue.
--
-- Keys:       the queue's `meta`. The others share its prefix, and so its slot in a cluster.
-- Arguments:  1 if workers wait on `marker`, else 0. Then, for each step: the id that it is about, the number of the
--             script's own arguments, and those. A list is its length followed by its items. An empty string is no value.
-- Replies:    for each step "done", or the reason why nothing was changed. See _steps for why some may be missing.

local call = redis.call
local meta = KEYS[1]
local base = meta:sub(1, -5)
local uses_marker = ARGV[1] == "1"
local id

local DONE = "done"
local DELAY_SCALE, PRIORITY_SCALE = 4096, 4294967296
local READY = { "prioritized", "paused", "wait" }
local LIVE = { "waiting-children", "delayed", "prioritized", "paused", "wait", "active" }
local QUEUED = { "waiting-children", "delayed", "prioritized", "paused", "wait" }
local STATES = { "waiting-children", "delayed", "prioritized", "paused", "wait", "active", "completed", "failed" }
local IS_LIST = { paused = true, wait = true, active = true }
local IS_FINISHED = { completed = true, failed = true }
local LIST_END = 250

local taken = 1
local walked = 0 -- The items of lists that Redis has gone through.

local function take()
  taken = taken + 1
  return ARGV[taken] ~= "" and ARGV[taken]
end

local function take_list()
  local items = {}
  local from = taken + 1
  taken = from + tonumber(ARGV[from])
  for n = 1, taken - from do items[n] = ARGV[from + n] end
  return items
end

local function now()
  local time = call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function exists(name)
  return call("EXISTS", base .. name) == 1
end

-- Each step is about another job and looks before it writes, so a state that was once empty need not be asked again.
local is_empty = {}

-- The job's score in a set, true in a list, or false. With `ends_only`, the middle of a long list is not searched.
local function place_in(state, job, ends_only)
  if is_empty[state] == nil then is_empty[state] = not exists(state) end
  if is_empty[state] then return false end
  local key = base .. state
  if not IS_LIST[state] then return call("ZSCORE", key, job) end
  local length = call("LLEN", key)
  if length > 2 * LIST_END then
    walked = walked + 2 * LIST_END
    if call("LPOS", key, job, "MAXLEN", LIST_END) or call("LPOS", key, job, "RANK", -1, "MAXLEN", LIST_END) then
      return true
    end
    if ends_only then return false end
  end
  local index = call("LPOS", key, job)
  walked = walked + (index or length)
  return index ~= false
end

-- The first of these states that holds the job.
local function state_of(job, states, ends_only)
  for _, state in ipairs(states) do
    if place_in(state, job, ends_only) then return state end
  end
  return false
end

local function is_live(job)
  local state = state_of(job, STATES)
  return state and not IS_FINISHED[state]
end

local function take_out(state, job, every_copy)
  local key = base .. state
  if not IS_LIST[state] then return call("ZREM", key, job) end
  if not every_copy then
    if call("LPOS", key, job, "RANK", -1, "MAXLEN", LIST_END) then return call("LREM", key, -1, job) end
    if call("LPOS", key, job, "MAXLEN", LIST_END) then return call("LREM", key, 1, job) end
  end
  walked = walked + call("LLEN", key)
  return call("LREM", key, every_copy and 0 or 1, job)
end

-- Whether a hash has these fields and values, `more` other fields, and nothing else.
local function hash_is(key, fields, more)
  if call("HLEN", key) ~= #fields / 2 + (more or 0) then return false end
  if #fields == 0 then return true end
  local names = {}
  for n = 1, #fields / 2 do names[n] = fields[2 * n - 1] end
  for n, value in ipairs(call("HMGET", key, unpack(names))) do
    if value ~= fields[2 * n] then return false end
  end
  return true
end

local most_events

local function emit(event, ...)
  most_events = most_events or tostring(tonumber(call("HGET", meta, "opts.maxLenEvents")) or 10000)
  call("XADD", base .. "events", "MAXLEN", "~", most_events, "*", "event", event, ...)
end
