-- Applies sync requests to shared counters. Equivalent to
-- SharedCounter.ApplyRequest in limit/store and to limit/meter, which document the
-- logic. lua_parity_test.go checks that both give the same results.
--
-- KEYS are the counters. ARGV[1] is the notification channel, and ARGV[2] the
-- requests. Requests, counters and replies are arrays of little-endian doubles;
-- see wire.go and docs/two-tier.md. The result is the concatenated replies.
--
-- Code that runs for every key compares numbers inline, because math.min and math.max
-- each cost a function call.

local TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, SLIDING_WINDOW, SLIDING_LOG = 0, 1, 2, 3, 4
local UNKNOWN_RULE = -1
local REVOCATION_INTERVAL, EXTRA_NODE_RECORDS = 1e6, 8
local FORCE_DECISION, EXPECTS_RECORD, RESTORES_LEVEL = 1, 2, 4 -- bits of a request's flags
local DEFERRED, LOST = 1, 2 -- values of a reply's status
local LINEAGE_SIZE = 2 ^ 20
local HEADER_SIZE, NODE_RECORD_SIZE, ENTRY_SIZE = 48, 24, 16

local command, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil
local requests = ARGV[2]

-- The header of the current request group, and the usage of the current counter.
local algorithm, period, limit, rate, cost, storeLimit, unreservedQuota, holdTime, now, timestamp, from, memberCount, membersOffset
local at, amount, previous, log

-- Each select function assigns these: getLevel() returns the current usage;
-- addEntry(time, count) adds usage; timeAtLevel(used, target) returns when the current
-- usage `used` falls to `target`.
local getLevel, addEntry, timeAtLevel

local function debtAt(time)
  local drained = time > at and (time - at) * rate or 0
  if drained >= amount or drained >= limit * period then return 0 end
  return amount - drained
end

local function selectBucket()
  function getLevel()
    return amount > 0 and debtAt(now) / period or 0
  end

  function addEntry(time, count)
    local change = count * period
    if change >= 0 then
      if time >= at or amount == 0 then amount, at = debtAt(time), time end
      amount = amount + change
    elseif algorithm == LEAKY_BUCKET and at + ceil(amount / rate) <= time + 1
        or algorithm == TOKEN_BUCKET and at - time < limit * period / rate then
      amount = max(amount + change, 0)
    end
  end

  function timeAtLevel(_, target)
    local debt, maxDebt = amount - target * period, limit * period
    return at + ceil((debt < maxDebt and debt or maxDebt) / rate)
  end
end

local function selectWindow()
  local sliding = algorithm == SLIDING_WINDOW

  function getLevel()
    local remaining = at - now
    if remaining > 0 then return amount + previous * (remaining < period and remaining or period) / period end
    if sliding and remaining > -period then return amount * (remaining + period) / period end
    return 0
  end

  function addEntry(time, count)
    if time == at then
      amount = amount + count > 0 and amount + count or 0
    elseif sliding and time == at - period then
      previous = max(previous + count, 0)
    elseif count > 0 and sliding and time == at + period then
      at, amount, previous = time, count, amount
    elseif count > 0 and (time > at or amount + previous == 0) then
      at, amount, previous = time, count, 0
    end
  end

  function timeAtLevel(_, target)
    if not sliding then return at end
    if amount > target then return at + period - floor(target * period / amount) end
    return at - floor((target - amount) * period / previous)
  end
end

local function selectSlidingLog()
  -- A report's entries are sorted by time, so they are merged in one pass, which
  -- getLevel() completes. `tail` is a stack of the log entries not yet merged, earliest
  -- on top.
  local merged, tail = {}, {}

  function getLevel()
    if #merged > 0 then
      for i = #tail, 1, -1 do merged[#merged + 1] = tail[i] end
      log, merged, tail = table.concat(merged), {}, {}
    end
    local first = 1
    while amount > 0 do
      local expiry, count = read('<dd', log, first)
      if expiry > now then break end
      amount, first = amount - count, first + ENTRY_SIZE
    end
    if first > 1 then log = sub(log, first) end
    return amount
  end

  function addEntry(time, count)
    if #merged == 0 then
      local stop = #log
      while stop > 0 and read('<d', log, stop - ENTRY_SIZE + 1) >= time do
        tail[#tail + 1], stop = sub(log, stop - ENTRY_SIZE + 1, stop), stop - ENTRY_SIZE
      end
      merged[1] = sub(log, 1, stop)
    end
    local existing = 0
    while #tail > 0 do
      local expiry, entry = read('<dd', tail[#tail])
      if expiry > time then break end
      local text = table.remove(tail)
      if expiry == time then existing = entry else merged[#merged + 1] = text end
    end
    local sum = max(existing + count, 0)
    if sum > 0 then tail[#tail + 1] = pack('<dd', time, sum) end
    amount = amount + sum - existing
  end

  function timeAtLevel(used, target)
    for offset = target > 0 and 1 or #log - ENTRY_SIZE + 1, #log, ENTRY_SIZE do
      local expiry, count = read('<dd', log, offset)
      used = used - count
      if used <= target or target == 0 then return expiry end
    end
  end
end

local function estimateUsageEnd(used)
  if algorithm <= LEAKY_BUCKET then return now + ceil(min(used, limit) * period / rate) end
  return max(timestamp, at) + (algorithm == SLIDING_WINDOW and period or 0)
end

-- Returns a node's last report sequence number, its syncUntil, and its record's offset.
local function findNode(nodes, id)
  for offset = 1, #nodes, NODE_RECORD_SIZE do
    local recordID, reportSeq, syncUntil = read('<ddd', nodes, offset)
    if recordID == id then return reportSeq, syncUntil, offset end
  end
  return 0, 0, #nodes + 1
end

local function hasLostRecord(nodes)
  for offset = 1, #nodes, NODE_RECORD_SIZE do
    if floor(read('<d', nodes, offset) / LINEAGE_SIZE) == floor(from / LINEAGE_SIZE) then return false end
  end
  return #nodes < (memberCount + EXTRA_NODE_RECORDS) * NODE_RECORD_SIZE
end

local function publishRevocation(key)
  command('PUBLISH', ARGV[1], string.format('recall %s %.0f', sub(key, -48), from))
end

local function recordNode(nodes, offset, reportSeq, syncUntil)
  local others = sub(nodes, 1, offset - 1) .. sub(nodes, offset + NODE_RECORD_SIZE)
  return pack('<ddd', from, reportSeq, syncUntil) .. sub(others, 1, (memberCount + EXTRA_NODE_RECORDS) * NODE_RECORD_SIZE)
end

local function haveAllReported(nodes, syncUntil)
  for i = 0, memberCount - 1 do
    local _, nodeSyncUntil = findNode(nodes, (read('<d', requests, membersOffset + 8 * i)))
    if nodeSyncUntil ~= syncUntil then return false end
  end
  return true
end

-- Returns whether a refund freed quota on a key that other nodes may be refusing.
local function applyReport(first, entryCount, restoresLevel)
  local wasFull, freed = getLevel() + cost > storeLimit, false
  for i = 0, entryCount - 1 do
    local time, count = read('<dd', requests, first + i * ENTRY_SIZE)
    if restoresLevel and i == 0 then count = max(count - debtAt(time) / period, 0) end
    if count < 0 then freed = wasFull else time = min(time, timestamp) end
    addEntry(time, count)
  end
  return freed and memberCount > 1
end

local isWindow
local secondsText = {} -- cached, because Redis formats numeric arguments slowly

local function applyRequest(key, stored, reportSeq, pendingCount, flags, entryCount, entriesOffset)
  local syncUntil, nextRevocationAt, nodes, lastReportSeq, nodeOffset = 0, 0, '', 0, 1
  at, amount, previous, log = 0, 0, 0, ''
  if stored then
    local size, rest, _
    at, amount, previous, syncUntil, nextRevocationAt, size, rest = read('<dddddd', stored)
    if #stored > HEADER_SIZE then
      nodes, log = sub(stored, rest, rest + size - 1), sub(stored, rest + size)
      lastReportSeq, _, nodeOffset = findNode(nodes, from)
    end
  end

  if algorithm == UNKNOWN_RULE then
    if stored then
      nodes = recordNode(nodes, nodeOffset, lastReportSeq, syncUntil)
      command('SET', key, pack('<dddddd', at, amount, previous, syncUntil, nextRevocationAt, #nodes) .. nodes .. log, 'KEEPTTL')
    end
    return pack('<ddddddd', 0, 0, 0, 0, 0, 0, 0)
  end

  if nodeOffset > #nodes and flags % RESTORES_LEVEL >= EXPECTS_RECORD and hasLostRecord(nodes) then
    if pendingCount > 0 and memberCount > 1 then publishRevocation(key) end
    return pack('<ddddddd', LOST, 0, 0, 0, 0, 0, 0)
  end

  local revoke, deferred = false, false
  if reportSeq > lastReportSeq then
    lastReportSeq, revoke = reportSeq, applyReport(entriesOffset, entryCount, flags >= RESTORES_LEVEL)
  end

  local used = getLevel()
  local available = (storeLimit - used) / cost
  local grantCount = available >= pendingCount and pendingCount or max(floor(available), 0)
  local needsSyncMode = holdTime > 0 and used + grantCount * cost > unreservedQuota
  if needsSyncMode then
    local usageEnd = estimateUsageEnd(used + grantCount * cost)
    if usageEnd > syncUntil then syncUntil, nextRevocationAt = usageEnd + holdTime, 0 end
  end
  if pendingCount > 0 or lastReportSeq > 0 or syncUntil > now then
    nodes = recordNode(nodes, nodeOffset, lastReportSeq, syncUntil)
  end
  if needsSyncMode and not haveAllReported(nodes, syncUntil) then
    if now >= nextRevocationAt then revoke, nextRevocationAt = true, now + REVOCATION_INTERVAL end
    deferred = flags % EXPECTS_RECORD ~= FORCE_DECISION
  end

  local granted, grantTimestamp = 0, 0
  if not deferred and grantCount > 0 then
    local time = isWindow and now < at and amount + previous > 0 and at or timestamp
    granted, grantTimestamp = grantCount, algorithm == LEAKY_BUCKET and used > 0 and timeAtLevel(used, 0) or time
    addEntry(time, grantCount * cost)
    used = getLevel()
  end
  local retryAt, emptyAt = 0, used > 0 and timeAtLevel(used, 0) or now
  if used + cost > storeLimit then
    retryAt = storeLimit > cost and timeAtLevel(used, storeLimit - cost) or emptyAt
  end
  local resetAt = isWindow and (at > now and at or now) or emptyAt

  local ttl = (syncUntil > emptyAt and syncUntil or emptyAt) - now
  if stored or ttl > 0 then
    local seconds = ceil(ttl / 1e6) + 1
    secondsText[seconds] = secondsText[seconds] or string.format('%d', seconds)
    command('SET', key, pack('<dddddd', at, amount, previous, syncUntil, nextRevocationAt, #nodes) .. nodes .. log, 'EX', secondsText[seconds])
  end
  if revoke then publishRevocation(key) end
  return pack('<ddddddd', deferred and DEFERRED or 0, granted, grantTimestamp, used < limit and limit - used or 0, resetAt, retryAt, syncUntil)
end

local keys = KEYS
local replies, position, processedCount = command('MGET', unpack(keys)), 1, 0
while processedCount < #keys do
  local count
  algorithm, period, limit, rate, cost, storeLimit, unreservedQuota, holdTime, now, timestamp, from, count, memberCount, membersOffset =
    read('<ddddddddddddd', requests, position)
  position = membersOffset + 8 * memberCount
  isWindow = algorithm == FIXED_WINDOW or algorithm == SLIDING_WINDOW
  if isWindow then selectWindow() elseif algorithm == SLIDING_LOG then selectSlidingLog() else selectBucket() end
  for i = processedCount + 1, processedCount + count do
    local reportSeq, pendingCount, flags, entryCount, entriesOffset = read('<dddd', requests, position)
    replies[i] = applyRequest(keys[i], replies[i], reportSeq, pendingCount, flags, entryCount, entriesOffset)
    position = entriesOffset + entryCount * ENTRY_SIZE
  end
  processedCount = processedCount + count
end
return table.concat(replies)
