# The config of every gateway in docker-compose.yml. Edits apply when you save.

listen: ":8080"
admin: ":8081" # `docker compose logs gateway` shows the dashboard's link
redis: redis://redis:6379
access_log: stdout

upstreams:
  site:
    php: php:9000
    root: /var/www/site
    workers: 5 # a third of pm.max_children in php-pool.conf, since up to three gateways share the pool

routes:
  - path: /api/*
    limits:
      - rate: 100/min
        algorithm: sliding_log
  - path: /login
    methods: POST
    limits:
      - rate: 5/15min
        refund_on: 302
        ban: 1min
