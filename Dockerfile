FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN GOARCH=$TARGETARCH make build && mkdir -p /state /image/tmp && chmod 1777 /image/tmp

# The binary is static and has its own time zones, so it needs only /tmp and CA certificates.
FROM scratch
COPY --from=build /image /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/dist/gateway /usr/bin/gateway
COPY --from=build --chown=65532:65532 /state /var/lib/gateway
ENV STATE_DIRECTORY=/var/lib/gateway
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/bin/gateway"]
CMD ["serve", "-c", "/etc/gateway/gateway.yaml"]
