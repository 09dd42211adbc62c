# WordPress has too many aliases to list, so one limit covers every request to PHP.
- path: /*
  route_param: {name: rest_route, prefix: /wp-json}
  session: cookie:wordpress_logged_in_*
  limits:
    - name: wordpress-all
      rate: 600/min
      dry_run: true

# A failed login returns 200, so only the cookie identifies a successful one.
# The * is a site of a network, or the directory of WordPress, as in Bedrock.
- path: [/wp-login.php, /*/wp-login.php]
  methods: POST
  unless: {params: {action: postpass}}
  limits: &login
    - name: wordpress-login
      rate: 5/15min
      refund_on: cookie:wordpress_logged_in_*
      sync_at: 0

# WooCommerce's form works on any path, and plugins move WordPress's own.
- path: /*
  methods: POST
  when:
    - params: {login: "*", username: "*", password: "*"}
    - params: {log: "*", pwd: "*"}
  limits: *login

# A right and a wrong post password get the same response, so every one counts.
- path: [/wp-login.php, /*/wp-login.php]
  methods: POST
  params: {action: postpass}
  limits:
    - name: wordpress-post-password
      rate: 20/5min

# Requests in flight count until their response, so the rate allows for parallel clients.
- path: [/wp-json/*, /*/wp-json/*]
  when: {header: {Authorization: '~(?i)^basic'}}
  limits:
    - name: wordpress-application-password
      rate: 60/15min
      count_on: 401

# XML-RPC returns 200 for a fault too. PHP must not compress the body that shows it.
- path: [/xmlrpc.php, /*/xmlrpc.php]
  methods: POST
  request_headers: {Accept-Encoding: ""}
  limits:
    - name: wordpress-xmlrpc
      rate: 5/15min
      count_on: ["body:<name>faultCode</name>", 4xx, 5xx]
      sync_at: 0

- path: ['~^/wp-content/(uploads|blogs\.dir)/.*\.php(/|$)', '~^/app/uploads/.*\.php(/|$)']
  deny: true
