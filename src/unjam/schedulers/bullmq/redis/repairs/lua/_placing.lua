-- Shared: puts a job where a worker will find it.

local function is_paused()
  return call("HEXISTS", meta, "paused") == 1
end

-- Up to BullMQ 5 the jobs of a paused queue are in `paused`, and resuming renames that over `wait`.
-- BullMQ 6 keeps them in `wait`.
local function list_of_this_release()
  local major = tonumber((call("HGET", meta, "version") or ""):match("^bullmq:(%d+)"))
  return (major or 0) >= 6 and "wait" or "paused"
end

-- A job joins those that are already there, so that neither release's resume can drop any.
local function ready_list()
  if not is_paused() then return base .. "wait" end
  return base .. (exists("paused") and "paused" or exists("wait") and "wait" or list_of_this_release())
end

-- A worker that wakes looks at every kind of job, and learns when the next delayed one is due.
local function wake()
  if is_paused() then return end
  if uses_marker then
    call("ZADD", base .. "marker", 0, "0")
  elseif not exists("wait") and (exists("prioritized") or exists("delayed")) then
    call("LPUSH", base .. "wait", "0:0") -- BullMQ 4 blocks on the list itself, and skips this id.
  end
end

local function make_ready(job, priority, at_front, ...)
  if priority > 0 then
    local turn = call("INCR", base .. "pc") % PRIORITY_SCALE
    call("ZADD", base .. "prioritized", priority * PRIORITY_SCALE + turn, job)
  else
    call(at_front and "RPUSH" or "LPUSH", ready_list(), job)
  end
  emit("waiting", "jobId", job, ...)
  wake()
end

local function delay_until(job, due)
  call("ZADD", base .. "delayed", due * DELAY_SCALE, job)
  emit("delayed", "jobId", job, "delay", due)
  wake()
end

local function add_job(job, fields)
  call("HSET", base .. job, unpack(fields))
  call("INCR", base .. "id")
  emit("added", "jobId", job, "name", call("HGET", base .. job, "name"))
end
