-- Generates wrk requests from 100,000 clients. The caller prepends the variables `run` and `mixed`.
--
-- If `mixed` is true, against a quota of 100, every ten requests are eight from those low-rate clients, one from a
-- client that is over its quota, and one from a client that uses exactly its quota and is then replaced. Every proxy
-- therefore gets the same mix, whatever its throughput.
local prefix, sent = nil, 0

local function format_request(network, n)
  return string.format("%s%d.%d.%d.%d\r\n\r\n", prefix, network, n / 65536, n / 256 % 256, n % 256)
end

function init()
  prefix = "GET / HTTP/1.1\r\nHost: " .. wrk.headers.Host .. "\r\nX-Forwarded-For: "
  math.randomseed(run)
end

function request()
  sent = sent + 1
  if mixed and sent % 10 == 0 then
    return format_request(11, 1)
  elseif mixed and sent % 10 == 5 then
    return format_request(12, run * 65536 + math.floor(sent / 1000))
  end
  return format_request(10, math.random(100000))
end
