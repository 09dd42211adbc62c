-- Appends records to the purge stream KEYS[1], and returns the ID of its last entry.
-- ARGV[1] is the number of entries to retain; the other arguments are the records.
-- Each entry names its predecessor, by which a reader detects a gap.
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local id = last and last[1] or redis.call('XADD', KEYS[1], '*', 'previous', '')
for index = 2, #ARGV do
  id = redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[1], '*', 'previous', id, 'record', ARGV[index])
end
return id
