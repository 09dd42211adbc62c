{{- if .TLS}}
listen: "{{.UnusedAddr}}"
tls:
  listen: "{{.Addr}}"
  certificates: [{cert: "{{.TLS.Cert}}", key: "{{.TLS.Key}}"}]
{{- else}}
listen: "{{.Addr}}"
{{- end}}
{{- if .Redis}}
redis:
  url: redis://{{.Redis}}
  {{.RedisSettings}}
{{- end}}
{{- if .TrustForwardedFor}}
trusted_proxies: 127.0.0.1
{{- end}}
{{.Settings}}
upstreams:
  site:
{{- if .PHP}}
    php: {{.PHP}}
    root: {{.Root}}
{{- else}}
    http: {{.Backend}}
{{- end}}
{{- if .Htaccess}}
    htaccess: {{.Htaccess}}
{{- end}}
{{- if .Workers}}
    workers: {{.Workers}}
{{- end}}
routes:
  - path: /*
    limits:
      # Static files count too, as they do in the peers.
      - {name: site, rate: {{.Quota}}/day, static: true}
{{.Routes}}
