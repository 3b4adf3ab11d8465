-- Makes one guarded write, or undoes it. It answers 1, or why it wrote nothing.
-- ARGV[1] names the step; each says what its KEYS and further ARGV are. Every check comes before the first write.
local steps = {}

-- KEYS: a lock. ARGV: the value and the time to live that were read.
function steps.release(value, ttl)
  if redis.call('GET', KEYS[1]) ~= value then return 'the lock has another holder, or is gone' end
  if redis.call('PTTL', KEYS[1]) > tonumber(ttl) then return 'its holder has just renewed the lock' end
  redis.call('DEL', KEYS[1])
  return 1
end

-- KEYS: a lock. ARGV: its value, and its time to live in milliseconds or -1.
function steps.restore_lock(value, ttl)
  if redis.call('EXISTS', KEYS[1]) == 1 then return 'the lock has been taken again' end
  if tonumber(ttl) > 0 then redis.call('SET', KEYS[1], value, 'PX', ttl) else redis.call('SET', KEYS[1], value) end
  return 1
end

-- KEYS: an entry, the index. ARGV: the digests of the definition and the meta that were read, a score.
function steps.index(definition, meta, score)
  local fields = redis.call('HMGET', KEYS[1], 'definition', 'meta')
  if redis.sha1hex(fields[1] or '') ~= definition or redis.sha1hex(fields[2] or '') ~= meta then
    return 'the entry has changed since it was read'
  end
  if redis.call('ZADD', KEYS[2], 'NX', score, KEYS[1]) == 0 then return 'it is back in the index' end
  return 1
end

-- KEYS: an entry, the index. ARGV: the score that it was given, and whether the entry goes too.
function steps.unindex(score, is_copy)
  if tonumber(redis.call('ZSCORE', KEYS[2], KEYS[1]) or '') ~= tonumber(score) then return 'beat has sent it since' end
  if is_copy == '1' then redis.call('DEL', KEYS[1]) end
  redis.call('ZREM', KEYS[2], KEYS[1])
  return 1
end

-- KEYS: a new entry, the index, then the copies of earlier extra runs, which go if beat is done with them.
-- ARGV: its definition, a score.
function steps.add(definition, score)
  redis.call('ZADD', KEYS[2], score, KEYS[1])
  redis.call('HSET', KEYS[1], 'definition', definition)
  for place = 3, #KEYS do
    -- A user who may not delete leaves them.
    if tonumber(redis.call('ZSCORE', KEYS[2], KEYS[place]) or '') == -1 and redis.pcall('DEL', KEYS[place]) == 1 then
      redis.pcall('ZREM', KEYS[2], KEYS[place])
    end
  end
  return 1
end

-- KEYS: unacked, its index, a list. ARGV: a tag, the time at which it was taken, the message.
function steps.requeue(tag, score, message)
  if tonumber(redis.call('ZSCORE', KEYS[2], tag) or '') ~= tonumber(score) or redis.call('HEXISTS', KEYS[1], tag) == 0 then
    return 'it has been acknowledged or delivered again'
  end
  redis.call('RPUSH', KEYS[3], message)
  redis.call('HDEL', KEYS[1], tag)
  redis.call('ZREM', KEYS[2], tag)
  return 1
end

-- The same, and what unacked held.
function steps.unqueue(tag, score, message, held)
  if not redis.call('LPOS', KEYS[3], message, 'RANK', -1) then return 'a worker has taken it since' end
  redis.call('HSET', KEYS[1], tag, held)
  redis.call('ZADD', KEYS[2], score, tag)
  redis.call('LREM', KEYS[3], -1, message)
  return 1
end

-- A script that is refused a command halfway cannot take its writes back, so Redis 7 is asked first.
local needs = {requeue = {{'RPUSH', 3, 'v'}, {'HDEL', 1, 'f'}, {'ZREM', 2, 'm'}},
               unqueue = {{'HSET', 1, 'f', 'v'}, {'ZADD', 2, 0, 'm'}, {'LREM', 3, 0, 'v'}},
               add = {{'ZADD', 2, 0, 'm'}, {'HSET', 1, 'f', 'v'}},
               unindex = {{'ZREM', 2, 'm'}}}
for _, need in ipairs(tonumber(redis.REDIS_VERSION_NUM or 0) >= 0x70000 and needs[ARGV[1]] or {}) do
  if not redis.acl_check_cmd(need[1], KEYS[need[2]], unpack(need, 3)) then
    return redis.error_reply('NOPERM this user may not run ' .. need[1])
  end
end
return steps[ARGV[1]](unpack(ARGV, 2))
