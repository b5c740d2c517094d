version: "2"
run:
  tests: true
  timeout: 15m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gochecknoinits
    - misspell
    - nilerr
    - unconvert
    - unparam
    - usestdlibvars
    - depguard
  settings:
    depguard:
      rules:
        drivers:
          files:
            - "**/internal/libvirt/**"
            - "**/internal/machine/**"
            - "**/internal/proxmox/**"
            - "**/internal/reconcile/**"
          deny:
            - pkg: github.com/hashicorp/terraform-plugin
              desc: drivers and the model know nothing of the engine
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
