# The .deb and the .rpm. scripts/package.sh sets the variables, and generates the files in $STAGING.
name: gateway
version: ${VERSION}
version_schema: none
arch: ${GOARCH}
maintainer: ${MAINTAINER}
section: httpd
priority: optional
umask: 0o022
description: |
  rate-limiting reverse proxy for PHP sites
  It runs in front of PHP-FPM or an HTTP server and enforces rate limits,
  alone or together with other gateways through Redis.
recommends: [ca-certificates, logrotate]

overrides:
  deb:
    depends: [acl, passwd]
    suggests: [php-fpm, redis-server]
  rpm:
    depends: [acl, findutils, shadow-utils]
    suggests: [php-fpm]

scripts:
  postinstall: packaging/linux/postinstall
  preremove: packaging/linux/preremove
  postremove: packaging/linux/postremove

contents:
  - {src: "${STAGING}/gateway", dst: /usr/bin/gateway, expand: true, file_info: {mode: 0o755}}
  - {src: "${STAGING}/doc", dst: /usr/share/doc/gateway, type: tree, expand: true}
  - {src: "${STAGING}/gateway.1.gz", dst: /usr/share/man/man1/gateway.1.gz, expand: true}
  - {src: "${STAGING}/completion.bash", dst: /usr/share/bash-completion/completions/gateway, expand: true}
  - {src: "${STAGING}/completion.fish", dst: /usr/share/fish/vendor_completions.d/gateway.fish, expand: true}
  - {src: examples/site, dst: /usr/share/gateway/example-site, type: tree}
  - {src: packaging/linux/grant-certificates, dst: /usr/share/gateway/grant-certificates, file_info: {mode: 0o755}}
  - {src: packaging/linux/logrotate, dst: /etc/logrotate.d/gateway, type: "config|noreplace"}
  - {src: packaging/linux/certbot-hook, dst: /etc/letsencrypt/renewal-hooks/deploy/gateway, type: "config|noreplace", file_info: {mode: 0o755}}

  - {packager: deb, src: packaging/linux/gateway.yaml, dst: /etc/gateway/gateway.yaml, type: config}
  - {packager: deb, src: packaging/linux/gateway.service, dst: /lib/systemd/system/gateway.service}
  - {packager: deb, src: packaging/linux/debian.conf, dst: /lib/systemd/system/gateway.service.d/debian.conf}
  - {packager: deb, src: "${STAGING}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_gateway, expand: true}

  - {packager: rpm, src: "${STAGING}/rpm.yaml", dst: /etc/gateway/gateway.yaml, type: "config|noreplace", expand: true}
  - {packager: rpm, src: packaging/linux/gateway.service, dst: /usr/lib/systemd/system/gateway.service}
  - {packager: rpm, src: "${STAGING}/completion.zsh", dst: /usr/share/zsh/site-functions/_gateway, expand: true}
