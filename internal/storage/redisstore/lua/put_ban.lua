-- Stores the ban record ARGV[1] in KEYS[1] for ARGV[2] milliseconds, unless the stored
-- record was changed at or after ARGV[3].
local stored = redis.call('GET', KEYS[1])
if stored and tonumber(string.match(stored, '"changed":(%d+)}$') or 0) >= tonumber(ARGV[3]) then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
