# Each target installs what it needs. `make test ONLY=copy` and `make bench ONLY=exec` select by name.

BUILD := cc:build-essential
RUN := bwrap:bubblewrap git:git ssh-agent:openssh-client
DIST := dpkg-shlibdeps:dpkg-dev readelf:binutils
TRY := fish:fish man:man-db systemd-analyze:systemd zsh:zsh
CROSS := aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu /usr/aarch64-linux-gnu/lib/libc.a:libc6-dev-arm64-cross
TEST := $(RUN) $(DIST) $(TRY) \
	apt-ftparchive:apt-utils cpio:cpio curl:curl debootstrap:debootstrap gh:gh git-lfs:git-lfs \
	ip:iproute2 npm:npm tmux:tmux openssl:openssl pgrep:procps podman:podman \
	prlimit:util-linux rsync:rsync runc:runc socat:socat sshd:openssh-server strace:strace /usr/bin/python3:python3 \
	/usr/share/doc/python3-venv:python3-venv gpg:gpg gpg-agent:gpg-agent git-crypt:git-crypt gdb:gdb

TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: run build dist check-install cross test interop newest-agents github-tables fuzz bench

run: build
	@scripts/install-packages $(RUN)
	@scripts/tour $(TARGET)/release

build:
	@scripts/install-packages $(BUILD)
	scripts/build-release

dist: build
	@scripts/install-packages $(DIST)
	scripts/dist $(TARGET)/release $(TARGET)/dist

check-install: dist
	@scripts/install-packages $(RUN) $(TRY)
	scripts/check-install $(TARGET)/dist

cross:
	@scripts/install-packages $(BUILD) $(RUN) $(DIST) $(CROSS)
	scripts/cross

test:
	@scripts/install-packages $(BUILD) $(TEST)
	scripts/cargo-as-root debug test --workspace -- $(ONLY)

interop:
	@scripts/install-packages $(BUILD) $(TEST)
	INTEROP=1 scripts/cargo-as-root debug test --workspace --test e2e -- --ignored interop

newest-agents:
	@scripts/install-packages $(BUILD) $(TEST)
	rm -f "$${BOXLINK_TEST_RIGS:-$$HOME/.cache/boxlink-rigs}/newest.done"
	AGENTS=newest scripts/cargo-as-root debug test --workspace --test e2e -- real_agents

github-tables:
	@scripts/install-packages npm:npm /usr/bin/python3:python3
	mkdir -p $(TARGET)/github
	npm install --silent --prefix $(TARGET)/github @octokit/openapi@latest @octokit/graphql-schema@latest
	/usr/bin/python3 scripts/github_tables.py $(TARGET)/github/node_modules/@octokit host/src/daemon/policy/tables

fuzz:
	@scripts/install-packages $(BUILD)
	scripts/fuzz 60 $(ONLY)

bench:
	@scripts/install-packages $(BUILD) $(TEST)
	BENCH=1 scripts/cargo-as-root release bench -p boxlink-tests --bench bench -- $(ONLY)
