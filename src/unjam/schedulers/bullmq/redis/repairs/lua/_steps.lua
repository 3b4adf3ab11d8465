-- Comes after every script, which is the body of `step`. Every other client waits while it runs, so it stops once it
-- has gone through long lists for a few milliseconds. The caller sends the rest again.

local MAX_WALKED = 100000
local replies = {}
while taken < #ARGV and walked < MAX_WALKED do
  id = ARGV[taken + 1]
  local last = taken + 2 + tonumber(ARGV[taken + 2])
  taken = taken + 2
  replies[#replies + 1] = step()
  taken = last
end
return { replies, walked >= MAX_WALKED and 1 or 0 }
