-- Deletes a deduplication key that has outlived its job.
--
-- Arguments:  the id is the deduplication id; then the job that the key names; a list of the fields and values of
--             the payload that is parked beside it.
-- Guarantee:  only while the key has no TTL and names that job, and the job is finished or gone. A parked
--             payload goes with the key, or it would run after the next job's newer one.

local key, owner = base .. "de:" .. id, take()
local parked, payload = base .. "dn:" .. id, take_list()
if call("GET", key) ~= owner then return "it is gone, or names another job now" end
if call("PTTL", key) ~= -1 then return "it expires by itself" end
if exists(owner .. ":lock") then return "its job is running" end
if exists(owner) and (call("HEXISTS", base .. owner, "finishedOn") == 0 or is_live(owner)) then
  return "its job has not finished"
end
if not hash_is(parked, payload) then return "it now holds back another payload" end
call("UNLINK", key, parked)
return DONE
