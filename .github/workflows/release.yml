# Builds the wheels and the command for each system, and attaches them to a draft of the tag's release.
# This workflow has not been run yet.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      # On Linux this runs in a container as another user, so it has a folder of its own to build in.
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: auto
          args: --locked --manifest-path python/Cargo.toml --target-dir target-wheel --out wheels
      - name: Build the command
        run: |
          cargo build --locked --release --bin verger
          name=verger-$GITHUB_REF_NAME-${{ matrix.target }}
          mkdir "$name" dist
          cp "target/release/verger${{ runner.os == 'Windows' && '.exe' || '' }}" README.md LICENSE-* "$name"
          tar czf "dist/$name.tar.gz" "$name"
          cp wheels/*.whl dist
      - name: Try both
        run: |
          python -m pip install dist/*.whl
          office=(run programs/office.ppl --arg agents=8 --data readings=programs/data/office-8.csv --only :action)
          target/release/verger "${office[@]}"
          verger "${office[@]}"
          python -c 'import verger; assert verger.load("programs/coin.ppl").run().exact'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  release:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
