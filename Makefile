SHELL := bash
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: bench build check docs fuzz go image install lint quickstart release test

build: go
	CGO_ENABLED=0 go build -o bin/guestform ./cmd/guestform

# The program, its man page and its completions, under PREFIX.
PREFIX ?= $(HOME)/.local
install: build
	install -D bin/guestform $(PREFIX)/bin/guestform
	scripts/share.sh bin/guestform $(PREFIX)/share
	@command -v guestform >/dev/null || echo 'Now add it to your PATH: export PATH="$(PREFIX)/bin:$$PATH"'

# Every file of a release, in dist/. GPG_FINGERPRINT signs the checksums.
release:
	@scripts/release.sh

# Installs what is missing, boots examples/first-vm and runs a command in it.
quickstart:
	@scripts/quickstart.sh

# About a minute; needs neither root nor libvirt.
check: go
	go vet ./...
	go test -short ./...

# The tests, real guests included. RACE=1 adds the race detector, LONG=1 more boots; ARGS goes to go test.
test:
	@scripts/test.sh $(ARGS)

# The benchmarks that BENCH matches, RUNS times each. RECORD=1 writes the figures into docs/performance.md.
bench:
	@PACKAGES=./bench scripts/test.sh -run '^$$' -bench '$(or $(BENCH),.)' -benchtime $(or $(RUNS),5)x

# Each fuzz target for FUZZTIME (10s). FUZZ picks targets or packages; ARGS goes to go test.
fuzz:
	@scripts/fuzz.sh $(ARGS)

lint:
	@scripts/lint.sh

docs: go
	go run ./internal/provider/native/gendocs
	go run ./internal/provider/dialects/gendocs

# The tests' guest image.
image:
	@scripts/build-image.sh

go:
	@scripts/install-tools.sh go
