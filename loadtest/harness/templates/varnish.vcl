vcl 4.1;

backend default { .host = "{{.Backend}}"; }

sub vcl_backend_response {
    set beresp.ttl = 1h;
{{- if .Compress}}
    set beresp.do_gzip = true;
{{- end}}
}
