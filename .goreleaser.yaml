version: 2
project_name: pushrelay

before:
  hooks:
    - >-
      sh -c 'mkdir -p build/completions && for shell in bash zsh fish powershell; do
      CGO_ENABLED=0 go run -trimpath ./cmd/pushrelay completion $shell > build/completions/pushrelay.$shell || exit; done'

builds:
  - main: ./cmd/pushrelay
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    # Go stamps the version from the tag.
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - README*
      - CHANGELOG*
      - docs/*.md
      - docs/images/*
      - src: build/completions/*
        dst: completions

nfpms:
  - formats: [deb]
    description: Relays MCP events and webhooks to agents, and wakes them
    maintainer: The pushrelay authors
    section: net
    recommends: [ca-certificates, curl]
    contents:
      - src: build/completions/pushrelay.bash
        dst: /usr/share/bash-completion/completions/pushrelay
      - src: build/completions/pushrelay.zsh
        dst: /usr/share/zsh/vendor-completions/_pushrelay
      - src: build/completions/pushrelay.fish
        dst: /usr/share/fish/vendor_completions.d/pushrelay.fish
      - src: docs/*.md
        dst: /usr/share/doc/pushrelay/
      - src: docs/images/*
        dst: /usr/share/doc/pushrelay/images/

changelog:
  disable: true
