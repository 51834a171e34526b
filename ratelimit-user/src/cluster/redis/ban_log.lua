-- Reads on in the log of bans. Only a caller who has read all of it may write.
-- KEYS[1] is a list in which each entry is followed by a random id. ARGV is how many items the
-- caller has read, the last of them, and then nothing, 'clear', or an entry and its id.
local log, from = KEYS[1], tonumber(ARGV[1])
local is_another = from > 0 and redis.call('LINDEX', log, from - 1) ~= ARGV[2]

if not is_another and from == redis.call('LLEN', log) then
  if ARGV[4] then
    redis.call('RPUSH', log, ARGV[3], ARGV[4])
  elseif ARGV[3] then
    redis.call('DEL', log)
    is_another = true
  end
end
if is_another then from = 0 end

return { now, is_another and 1 or 0, redis.call('LRANGE', log, from, from + 31) }
