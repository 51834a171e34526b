-- Returns the reports that are new to the caller, and adds the caller's own.
-- KEYS[1] is a stream. ARGV is the last id that the caller has seen, how many milliseconds a
-- report is kept, the most bytes to return, and then its reports.
local stream, seen, kept, budget = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local entries = redis.call('XREVRANGE', stream, '+', '(' .. seen, 'COUNT', 1024)
local reports = {}
for _, entry in ipairs(entries) do
  budget = budget - #entry[2][2]
  if budget < 0 then break end
  reports[#reports + 1] = entry[2][2]
end
if entries[1] then seen = entries[1][1] end

for index = 4, #ARGV do
  seen = redis.call('XADD', stream, 'MINID', string.format('%.0f', now - kept), '*', 'report', ARGV[index])
  redis.call('PEXPIRE', stream, kept)
end
return { now, seen, reports, #entries - #reports }
