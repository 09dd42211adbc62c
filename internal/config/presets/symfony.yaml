- path: /*
  limits:
    - name: symfony-all
      rate: 600/min
      dry_run: true

# A failed form login redirects like a successful one, so every attempt counts.
# Routes often start with a locale, as in /en/login.
- path: [/login, /login_check, /*/login, /*/login_check]
  methods: POST
  limits:
    - name: symfony-login
      rate: 10/5min
      sync_at: 0

# These send mail.
- path: [/register, /reset-password]
  methods: POST
  limits:
    - name: symfony-account
      rate: 10/15min
      sync_at: 0

- path: '~^/(uploads|media)/.*\.php(/|$)'
  deny: true
