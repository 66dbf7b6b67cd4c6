# Builds the release archives and their checksums into dist/. See CONTRIBUTING.md.
version: 2
project_name: sluice

before:
  hooks:
    # The archives take their files from this export of the commit. A glob over the working tree would also match
    # ignored files, such as the secrets in an example's .sluice directory.
    - sh -c 'rm -rf .release && mkdir .release'
    - sh -c 'git -c tar.umask=022 archive HEAD *.md docs examples deploy schema/editor | tar -x -C .release'

builds:
  - main: ./cmd/sluice
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    # The tag omits gin's MessagePack codec, which is large and unused.
    tags: [nomsgpack]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - name_template: sluice_v{{ .Version }}_{{ .Os }}_{{ .Arch }}
    wrap_in_directory: true
    formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - {src: .release, dst: .}

checksum:
  name_template: SHA256SUMS

# Nothing is published, and CHANGELOG.md is not generated.
release:
  disable: true
changelog:
  disable: true
