-- Asks whether the user may run every command that a repair can, since a script is not rolled back when one is denied.
--
-- Arguments:  a list of commands, each with sample arguments, separated by spaces. `@` stands for a key of the queue.
-- Guarantee:  writes nothing, and replies with the commands that are denied. Redis 6 cannot be asked, and passes.

local denied = {}
for _, sample in ipairs(redis.acl_check_cmd and take_list() or {}) do
  local words = {}
  for word in sample:gmatch("%S+") do words[#words + 1] = word == "@" and base .. id or word end
  if not redis.acl_check_cmd(unpack(words)) then denied[#denied + 1] = "+" .. words[1]:lower() end
end
return table.concat(denied, " ")
