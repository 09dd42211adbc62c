# One file is both the static configuration and the dynamic one that it points to.
global: {checkNewVersion: false, sendAnonymousUsage: false}
log: {level: ERROR}
entryPoints:
  web:
    address: "{{.Addr}}"
    forwardedHeaders: {trustedIPs: [127.0.0.1/32]}
providers:
  file: {filename: "{{.ConfigPath}}", watch: false}

http:
  routers:
    site: {rule: "PathPrefix(`/`)", middlewares: [limit], service: backend}
  middlewares:
    limit:
      rateLimit:
        average: {{.Quota}}
        burst: {{.Quota}}
        period: 24h
        redis: {endpoints: ["{{.Redis}}"], poolSize: 128}
{{- if .TrustForwardedFor}}
        sourceCriterion: {ipStrategy: {depth: 1}}
{{- end}}
  services:
    backend:
      loadBalancer: {servers: [{url: "http://{{.Backend}}"}]}
