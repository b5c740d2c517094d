# Run through `make release`, which also gathers the files. docs/releasing.md lists them.
version: 2
project_name: guestform
dist: dist/work

before:
  hooks:
    - make build
    - scripts/share.sh bin/guestform bin/share
    - gzip -9 --no-name --keep --force bin/share/man/man1/guestform.1

builds:
  - &program
    id: cli
    binary: guestform
    main: ./cmd/guestform
    env: [CGO_ENABLED=0]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  # The same program, under the name that the engines look for.
  - <<: *program
    id: provider
    binary: "terraform-provider-guestform_v{{ .Version }}"

archives:
  - id: cli
    ids: [cli]
    name_template: "guestform_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides: [{ goos: windows, formats: [zip] }]
    builds_info: &owner { owner: root, group: root }
    files:
      - { src: README.md, info: *owner }
      - { src: docs/*.md, info: *owner }
      - { src: bin/share/doc/guestform/*, strip_parent: true, info: *owner }
      - { src: bin/share/man/man1/guestform.1, dst: man/guestform.1, info: *owner }
      - { src: bin/share/bash-completion/completions/guestform, dst: completions/guestform.bash, info: *owner }
      - { src: bin/share/zsh/site-functions/_guestform, dst: completions/_guestform, info: *owner }
      - { src: bin/share/fish/vendor_completions.d/guestform.fish, dst: completions/guestform.fish, info: *owner }
      - { src: bin/share/guestform/guestform.ps1, dst: completions/guestform.ps1, info: *owner }
  - id: provider
    ids: [provider]
    name_template: "terraform-provider-guestform_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [zip]
    files:
      - { src: bin/share/doc/guestform/*, strip_parent: true }

nfpms:
  - ids: [cli]
    formats: [deb, rpm]
    file_name_template: "guestform_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    maintainer: The guestform authors
    license: Apache-2.0
    section: admin
    description: |-
      VMs and containers on Proxmox VE or libvirt, from a few lines of HCL
      A command line that runs OpenTofu or Terraform, and a provider for both.
    mtime: "{{ .CommitDate }}"
    contents:
      - { src: bin/share/man/man1/guestform.1.gz, dst: /usr/share/man/man1/guestform.1.gz }
      - { src: bin/share/bash-completion/completions/guestform, dst: /usr/share/bash-completion/completions/guestform }
      - { src: bin/share/fish/vendor_completions.d/guestform.fish, dst: /usr/share/fish/vendor_completions.d/guestform.fish }
      - { src: bin/share/zsh/site-functions/_guestform, dst: /usr/share/zsh/vendor-completions/_guestform, packager: deb }
      - { src: bin/share/zsh/site-functions/_guestform, dst: /usr/share/zsh/site-functions/_guestform, packager: rpm }
      - { src: README.md, dst: /usr/share/doc/guestform/README.md }
      - { src: docs/*.md, dst: /usr/share/doc/guestform/docs/ }
      - { src: LICENSE, dst: /usr/share/doc/guestform/copyright, packager: deb }
      - { src: bin/share/doc/guestform/THIRD_PARTY_NOTICES, dst: /usr/share/doc/guestform/THIRD_PARTY_NOTICES, packager: deb }
      - { src: LICENSE, dst: /usr/share/licenses/guestform/LICENSE, type: license, packager: rpm }
      - { src: bin/share/doc/guestform/THIRD_PARTY_NOTICES, dst: /usr/share/licenses/guestform/THIRD_PARTY_NOTICES, type: license, packager: rpm }
    # The hypervisor may be another computer, so libvirt is only suggested.
    overrides:
      deb:
        recommends: [ca-certificates, openssh-client]
        suggests: [ansible-core, libvirt-daemon-system]
      rpm:
        recommends: [ca-certificates, openssh-clients]
        suggests: [ansible-core, libvirt-daemon-kvm]

# The registries' list, which has the provider's files alone.
checksum:
  name_template: "terraform-provider-guestform_{{ .Version }}_SHA256SUMS"
  ids: [provider]
  extra_files:
    - glob: terraform-registry-manifest.json
      name_template: "terraform-provider-guestform_{{ .Version }}_manifest.json"

signs:
  - artifacts: checksum
    args: [--batch, --local-user, "{{ .Env.GPG_FINGERPRINT }}", --output, "${signature}", --detach-sign, "${artifact}"]

snapshot:
  version_template: "{{ incpatch .Version }}-snapshot.g{{ .ShortCommit }}"

changelog: { disable: true }
release: { disable: true }
