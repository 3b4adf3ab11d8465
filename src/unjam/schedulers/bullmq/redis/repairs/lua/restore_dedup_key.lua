-- Undoes release_dedup_key.
--
-- Arguments:  as there.
-- Guarantee:  never takes the key from a newer job.

local key, owner = base .. "de:" .. id, take()
local parked, payload = base .. "dn:" .. id, take_list()
call("SET", key, owner, "NX")
if call("GET", key) ~= owner then return "its id has been used again" end
if #payload > 0 and call("EXISTS", parked) == 0 then call("HSET", parked, unpack(payload)) end
return DONE
