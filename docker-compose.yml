# The example site behind the gateway, with its counters in Redis.
#
#   docker compose up                  one gateway, on port 8080
#   docker compose --profile fleet up  two more, on 8082 and 8083, that share its limits

x-gateway: &gateway
  build: .
  command: [serve, -c, /etc/gateway/gateway.yaml, --watch]
  volumes:
    - ./packaging/compose:/etc/gateway:ro
    - ./examples/site:/var/www/site:ro
    - /var/lib/gateway # state_dir; each container gets its own volume
  depends_on: [php, redis]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 100s # It drains for up to 25 s, and may then report to Redis for 60 s.
  restart: unless-stopped

services:
  gateway:
    <<: *gateway
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]

  gateway-2:
    <<: *gateway
    profiles: [fleet]
    ports: ["127.0.0.1:8082:8080"]

  gateway-3:
    <<: *gateway
    profiles: [fleet]
    ports: ["127.0.0.1:8083:8080"]

  php:
    image: php:8.4-fpm-alpine
    volumes:
      - ./packaging/compose/php-pool.conf:/usr/local/etc/php-fpm.d/zz-pool.conf:ro
      - ./examples/site:/var/www/site:ro
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    restart: unless-stopped
