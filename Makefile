# Each target installs what it needs. `make test ONLY=copy` and `make bench ONLY=exec` select by name.

BUILD := cc:build-essential
RUN := bwrap:bubblewrap git:git ssh-agent:openssh-client
TEST := $(RUN) apt-ftparchive:apt-utils cpio:cpio curl:curl debootstrap:debootstrap gh:gh git-lfs:git-lfs \
	ip:iproute2 openssl:openssl pgrep:procps podman:podman \
	readelf:binutils rsync:rsync runc:runc socat:socat sshd:openssh-server /usr/bin/python3:python3

.PHONY: run build test interop bench

run: build
	@scripts/install-packages $(RUN)
	@scripts/tour target/release

build:
	@scripts/install-packages $(BUILD)
	scripts/build-release

test:
	@scripts/install-packages $(BUILD) $(TEST)
	scripts/cargo-as-root debug test --workspace -- $(ONLY)

interop:
	@scripts/install-packages $(BUILD) $(TEST)
	INTEROP=1 scripts/cargo-as-root debug test --workspace --test e2e -- --ignored interop

bench:
	@scripts/install-packages $(BUILD) $(TEST) npm:npm
	BENCH=1 scripts/cargo-as-root release bench -p boxlink-tests --bench bench -- $(ONLY)
