-- Shared: the arguments of a retry.
--
-- They are: the job's score in `failed`; its priority; 1 if it goes to the front; 1 if it is enough to search the ends
-- of a long list for it; a list of its `timestamp` and its counts of attempts; a list of the fields and values that a
-- retry clears; and, if its parent has noted its failure, a list of the ending of that key and the note.

local function take_retry()
  local job = { key = base .. id, score = take(), priority = tonumber(take()), is_lifo = take() == "1" }
  job.ends_only, job.attempts, job.cleared = take() == "1", take_list(), take_list()
  local note, parent = take_list(), call("HGET", job.key, "parentKey")
  if #note > 0 and parent and call("EXISTS", parent) == 1 then
    job.parent, job.notes, job.note, job.is_noted_by_time = parent, parent .. note[1], note[2], note[1] ~= ":failed"
  end
  return job
end

local function has_same_attempts(job)
  for n, value in ipairs(call("HMGET", job.key, "timestamp", "atm", "ats", "attemptsMade")) do
    if (value or "") ~= job.attempts[n] then return false end
  end
  return job.attempts[1] ~= ""
end
