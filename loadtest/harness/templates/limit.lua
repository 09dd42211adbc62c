-- The cheapest shared limit: a fixed window, in one EVALSHA over a pooled connection.
local redis = require "nginx.redis"
local host, port = ("{{.Redis}}"):match("(.+):(%d+)")
port = tonumber(port)

local script = [[
  local count = redis.call("INCR", KEYS[1])
  if count == 1 then redis.call("EXPIRE", KEYS[1], 86400) end
  return count
]]
local digest = ngx.sha1_bin(script):gsub(".", function(c) return ("%02x"):format(c:byte()) end)

package.loaded.limit = function()
  local key = ngx.var.binary_remote_addr
  local client = redis:new()
  assert(client:connect(host, port))
  local count = client:evalsha(digest, 1, key) or assert(client:eval(script, 1, key))
  client:set_keepalive(60000, 128)
  if count > {{.Quota}} then
    return ngx.exit(429)
  end
end
