# The config of "make run". Save a change and it takes effect at once.
# Every name is described in docs/configuration.md.

listen: 127.0.0.1:8080
admin: 127.0.0.1:8081 # the dashboard; its link is printed at start

# Counters are local to this process. To share them between gateways:
# redis: redis://127.0.0.1:6379

upstreams:
  site:
    php: unix:.run/php-fpm.sock # relative to this file's directory
    root: examples/site
    workers: 8 # pm.max_children; further requests wait in the fair queue

routes:
  # Every matching route's limits apply. Static files are not counted.
  - path: /*
    limits:
      - name: site
        rate: 1000/min

  # Exactly 100 requests from one address in any minute. This gets 9900 refusals:
  #   ab -n 10000 -c 100 -l http://127.0.0.1:8080/api/hello
  - path: /api/*
    limits:
      - name: api
        rate: 100/min
        algorithm: sliding_log

  # A successful login returns 302 and is refunded, so only failures count.
  - path: /login
    methods: POST
    limits:
      - name: login
        rate: 5/15min
        refund_on: 302
        ban: 1m
