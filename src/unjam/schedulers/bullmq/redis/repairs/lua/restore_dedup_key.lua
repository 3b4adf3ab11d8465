-- Undoes release_dedup_key.
--
-- Arguments:  as there.
-- Guarantee:  never takes the key from a newer job.

local key, owner = base .. "de:" .. id, take()
call("SET", key, owner, "NX")
return call("GET", key) == owner and DONE or "its id has been used again"
