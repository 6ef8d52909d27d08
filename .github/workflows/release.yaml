name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: bash
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt
          rustup default 1.100
      - name: Check the tag
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
          test "$GITHUB_REF_NAME" = "v$version"
          awk -v version="$version" '/^## / { found = $2 == version; next } found' CHANGELOG.md > "$RUNNER_TEMP/notes.md"
          test -s "$RUNNER_TEMP/notes.md"
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - name: Test
        run: .ci/run
      - name: Pack
        run: cargo xtask dist --registry "$REGISTRY"
      - name: Push the images and the chart
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for image in control-plane runner; do
            skopeo copy "oci-archive:target/dist/bellows-$image-$VERSION.tar" "docker://$REGISTRY/$image:$VERSION"
          done
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm push "target/dist/bellows-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the release
        run: gh release create "$GITHUB_REF_NAME" target/dist/* --verify-tag --notes-file "$RUNNER_TEMP/notes.md"
