-- Comes after _queue: where Bull differs. It keeps no events, and indexes the jobs that have a priority.

emit = function() end

local take_out_of_state = take_out
take_out = function(state, job, ...)
  call("ZREM", base .. "priority", job)
  return take_out_of_state(state, job, ...)
end
