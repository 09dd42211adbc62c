-- Clears the usage of the counter KEYS[1], and keeps its synchronous mode and node records.
local stored = redis.call('GET', KEYS[1])
if not stored then return 0 end
local USAGE_SIZE, HEADER_SIZE = 24, 48
local recordsSize = struct.unpack('<d', stored, HEADER_SIZE - 7)
redis.call('SET', KEYS[1], struct.pack('<ddd', 0, 0, 0) .. string.sub(stored, USAGE_SIZE + 1, HEADER_SIZE + recordsSize), 'KEEPTTL')
return 1
