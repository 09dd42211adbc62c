# The session cookie is APP_session, or APP-session since Laravel 12.
- path: /*
  session: cookie:*session
  limits:
    - name: laravel-all
      rate: 600/min
      dry_run: true

# A failed form login redirects like a successful one, so every attempt counts.
- path: [/login, /admin/login, /api/login, /two-factor-challenge]
  methods: POST
  limits: &login
    - name: laravel-login
      rate: 10/5min
      sync_at: 0

# A Livewire form, as in Filament and the starter kits, calls a method of its component.
# Livewire 4 adds a hash to its path, and Livewire 2 has another format.
- path: '~^/(.*/)?livewire(-\w+)?/(update$|message/)'
  methods: POST
  when:
    - params: {"components[*][calls][*][method]": [login, authenticate]}
    - params: {"updates[*][payload][method]": [login, authenticate]}
  limits: *login

# These send mail.
- path: [/register, /forgot-password, /password/email]
  methods: POST
  limits:
    - name: laravel-account
      rate: 10/15min
      sync_at: 0

- path: '~^/(storage|uploads)/.*\.php(/|$)'
  deny: true
