-- Shared: puts a job where a worker of Bull will find it.

local function is_paused()
  return exists("meta-paused")
end

local function ready_list()
  return base .. (is_paused() and "paused" or "wait")
end

-- Workers block on `wait` itself. This has them look at `delayed`, which they also do every few seconds unasked, so
-- a user who may not publish can still repair.
local function wake()
  return type(redis.pcall("PUBLISH", base .. "delayed", 1)) == "number"
end

-- Workers take from the right, where the jobs with a priority are, in its order.
local function make_ready(job, priority, at_front)
  local list = ready_list()
  local ahead = priority > 0 and call("ZCOUNT", base .. "priority", 0, priority)
  local last_ahead = ahead and ahead > 0 and call("LINDEX", list, -ahead)
  if last_ahead then
    call("LINSERT", list, "BEFORE", last_ahead, job)
  else
    call((ahead == 0 or (at_front and not ahead)) and "RPUSH" or "LPUSH", list, job)
  end
  if ahead then call("ZADD", base .. "priority", priority, job) end
  redis.pcall("PUBLISH", base .. "waiting@unjam", job)
end

local function delay_until(job, due)
  call("ZADD", base .. "delayed", due * DELAY_SCALE, job)
  wake()
end

local function add_job(job, fields)
  call("HSET", base .. job, unpack(fields))
  call("INCR", base .. "id")
end
