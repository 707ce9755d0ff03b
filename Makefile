# The front door. docs/contributing.md describes the targets and their variables.

# Every recipe runs after the set-up, which installs what is missing and chooses a PostgreSQL.
SHELL = scripts/with-tools
.SHELLFLAGS = bash -euo pipefail -c
export PG_CONFIG PG_MAJOR DESTDIR

BUILD = cargo build --release $(CARGO_FLAGS)
TEST = cargo test --release $(CARGO_FLAGS)
BENCH = $${CARGO_TARGET_DIR:-target}/release/ao-bench

.PHONY: all extension install package demo psql bench bench-program test test-server test-regress test-upgrade soak lint clean
.PHONY: test-assertions test-valgrind has-assertions
.NOTPARALLEL:

all: extension
	$(BUILD) -p ao-load

extension:
	$(BUILD) -p pg_ao $$PG_FEATURES

install: all
	scripts/install

package: all
	scripts/package

demo: bench-program
	$(BENCH) demo $(ARGS)

# Control-C is meant for psql alone.
psql: bench-program
	@trap '' INT; $(BENCH) psql

bench: all bench-program
	scripts/with-rivals $(BENCH) run $(ARGS)

bench-program: extension
	$(BUILD) -p ao-bench

# Link-time optimization makes queries 5% faster, and each rebuild for a test minutes longer. LTO=fat tests with it.
CHECKS = test test-server test-regress test-upgrade lint
$(CHECKS): export CARGO_PROFILE_RELEASE_LTO = $(or $(LTO),false)
$(CHECKS): export CARGO_PROFILE_RELEASE_CODEGEN_UNITS = $(if $(LTO),1,16)

# Only this build has failure points. Every other target builds the extension again without them.
test test-server: export PROGRAMS = gzip zip zstd
test test-server: export EXTENSIONS = repack
test:
	$(BUILD) --workspace --lib --bins --tests $$PG_FEATURES --features failure-points
	ONLY= $(TEST) --workspace --no-fail-fast $$PG_FEATURES --features failure-points -- $(ONLY)

test-server: all
	ONLY= $(TEST) -p ao-tests -- $(ONLY)

test-regress: extension
	$(TEST) -p ao-tests -- regress::

# OLD_PG_CONFIG names the installation to upgrade from.
test-upgrade: export OLD_LIBRARY = $(abspath $(or $(CARGO_TARGET_DIR),target))/libpg_ao-old.so
test-upgrade:
	$(MAKE) extension PG_CONFIG=$${OLD_PG_CONFIG:?}
	cp $${CARGO_TARGET_DIR:-target}/release/libpg_ao.so $$OLD_LIBRARY
	$(MAKE) test-server ONLY=pg_upgrade

has-assertions:
	@[[ $$("$$PG_CONFIG" --configure) == *--enable-cassert* ]] || \
	    { echo "PG_CONFIG must name a PostgreSQL that was configured with --enable-cassert" >&2; exit 1; }

test-assertions: has-assertions test

# Line tables let Memcheck name inlined functions, as the suppressions do.
test-valgrind: export PROGRAMS = valgrind
test-valgrind: export CARGO_PROFILE_RELEASE_DEBUG = line-tables-only
test-valgrind: has-assertions
	VALGRIND=$$(command -v valgrind) $(MAKE) test-regress

soak: export SOAK = 1
soak: export RUST_TEST_NOCAPTURE = 1
soak: test

lint: export PROGRAMS = shellcheck
lint:
	find scripts .ci -type f -exec shellcheck --external-sources {} +
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets $$PG_FEATURES --features failure-points -- --deny warnings

clean: SHELL = bash
clean: .SHELLFLAGS = -c
clean:
	rm -rf "$${CARGO_TARGET_DIR:-target}"
