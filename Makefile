# Programs that do not come from apt are kept here, for all checkouts to share.
export GATEWAY_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gateway
export PATH := $(GATEWAY_TOOLS)/bin:$(PATH):/usr/local/sbin:/usr/sbin:/sbin

VERSION ?= $(shell scripts/version.sh)
DIST ?= dist
PGO ?= auto
FUZZTIME ?= 1m

.PHONY: run test lint build deb rpm fuzz peers loadtest clean help

help: ## List these commands
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

run: build ## Serve the example site through the gateway, until Ctrl-C
	@scripts/install.sh run
	@exec scripts/run.sh $(DIST)/gateway

test: ## Install what is missing, then run lint, vet and every test
	@scripts/install.sh test
	@$(MAKE) --no-print-directory lint
	GATEWAY_REQUIRE_PROGRAMS=1 go test -race -pgo=off -count=1 -p 2 -timeout 40m ./...
	go test -pgo=off -count=1 -run Allocate ./...
	go test -pgo=off -count=1 -tags portable ./internal/transport/socket ./internal/transport/httpserver

lint: ## Run lint and vet only
	@scripts/install.sh lint
	golangci-lint run --allow-serial-runners ./...
	go vet -pgo=off ./...

build: ## Build the static binary dist/gateway; GOARCH=arm64 cross-compiles
	CGO_ENABLED=0 go build -trimpath -pgo=$(PGO) -ldflags '-s -w -X main.version=$(VERSION)' -o $(DIST)/gateway ./cmd/gateway

deb: build ## Build dist/gateway_VERSION_ARCH.deb
	@scripts/install.sh package
	@scripts/package.sh deb '$(VERSION)' '$(DIST)'

rpm: build ## Build dist/gateway-VERSION-1.ARCH.rpm
	@scripts/install.sh package
	@scripts/package.sh rpm '$(VERSION)' '$(DIST)'

fuzz: ## Run each fuzz test for FUZZTIME
	@scripts/fuzz.sh '$(FUZZTIME)'

peers: ## Install the load generators and the other proxies that loadtest measures
	@scripts/install.sh peers

loadtest: peers ## Run loadtest with ARGS
	go run ./loadtest $(ARGS)

clean: ## Remove what was built in this checkout
	rm -rf dist .run
