-- Applies a heartbeat to the membership list. Equivalent to
-- Membership.ApplyHeartbeat in limit/store.
--
-- KEYS[1] is the list. ARGV is the notification channel, the node ID, its
-- acknowledged version, and 1 if it is leaving. The list is little-endian doubles:
-- its version, then ID, join version, acknowledged version and last heartbeat time
-- for each member. The result is the current time followed by the list.

local MEMBER_TIMEOUT, MEMBER_SIZE, TTL_SECONDS = 3e6, 32, 60
local from, ackedVersion, leaving = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local stored = redis.call('GET', KEYS[1]) or struct.pack('<d', 0)
local version, self, others = struct.unpack('<d', stored), nil, {}
for offset = 9, #stored, MEMBER_SIZE do
  local member = {}
  member.id, member.joinVersion, member.ackedVersion, member.lastSeen = struct.unpack('<dddd', stored, offset)
  if member.id == from then self = member else others[#others + 1] = member end
end

local storeWasDown = self and now - self.lastSeen > MEMBER_TIMEOUT
local changed, rows = leaving or not self, {}
for _, member in ipairs(others) do
  if storeWasDown then member.lastSeen = now end
  if now - member.lastSeen > MEMBER_TIMEOUT then
    changed = true
  else
    rows[#rows + 1] = struct.pack('<dddd', member.id, member.joinVersion, member.ackedVersion, member.lastSeen)
  end
end
if changed then version = math.max(now, version + 1) end
if not leaving then
  changed = changed or self.ackedVersion ~= ackedVersion
  rows[#rows + 1] = struct.pack('<dddd', from, self and self.joinVersion or version, ackedVersion, now)
end

-- SET fails when memory is full, and PUBLISH when an ACL forbids it. Either must
-- fail the heartbeat and leave neither a changed list nor a notification.
local membership = struct.pack('<d', version) .. table.concat(rows)
redis.call('SET', KEYS[1], membership, 'EX', TTL_SECONDS)
if changed and type(redis.pcall('PUBLISH', ARGV[1], 'roster')) == 'table' then
  redis.call('SET', KEYS[1], stored, 'EX', TTL_SECONDS)
  return redis.error_reply('ERR this user may not PUBLISH on the channel ' .. ARGV[1])
end
return struct.pack('<d', now) .. membership
