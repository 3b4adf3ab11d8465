-- Wakes a worker that sleeps while jobs wait.
--
-- Arguments:  the id is the queue's name.
-- Guarantee:  touches no job, and nothing at all in a paused or empty queue.
-- Uses: _placing

if is_paused() then return "it is paused" end
if not (exists("wait") or exists("prioritized") or exists("delayed")) then return "no job waits any more" end
if not uses_marker and exists("wait") then return "BullMQ 4 workers do not sleep while jobs wait" end
wake()
return DONE
