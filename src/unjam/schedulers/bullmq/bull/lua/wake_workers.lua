-- Has the workers look at their delayed jobs.
--
-- Arguments:  the id is the queue's name.
-- Guarantee:  touches no key.
-- Uses: _placing

if not exists("delayed") then return "no job is delayed any more" end
return wake() and DONE or "this Redis user may not publish on the queue's channels (grant +publish &*)"
