-- Undoes remove_record.
--
-- Arguments:  a record, whole.
-- Guarantee:  overwrites nothing, and may be run twice.
-- Uses: _restoring

local record = take_record()
if is_unused(record) then
  restore(record)
  return DONE
end
return is_restored(record) and DONE or "its id has been used again"
