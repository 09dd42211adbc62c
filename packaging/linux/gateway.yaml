# This serves the example site to this machine only. For your own site,
# `gateway init /var/www/SITE` prints a config to start from.
# After an edit: systemctl reload gateway

listen: 127.0.0.1:8080
state_dir: /var/lib/gateway
access_log: /var/log/gateway/access.log

upstreams:
  site:
    php: unix:/run/php/php-fpm.sock
    root: /usr/share/gateway/example-site
    workers: 5 # the pool's pm.max_children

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
