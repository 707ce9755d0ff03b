PG_CONFIG ?= pg_config
MAJOR = $(shell $(PG_CONFIG) --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')
FEATURES = $(if $(filter 15,$(MAJOR)),,--no-default-features --features pg$(MAJOR))
export PG_CONFIG
export PGRX_PG_CONFIG_PATH = $(shell $(PG_CONFIG) --bindir)/pg_config

.PHONY: extension test-server test-regress

extension:
	cargo build --release -p pg_ao $(FEATURES)

test-server: extension
	ONLY= cargo test --release -p ao-tests -- $(ONLY)

test-regress: extension
	cargo test --release -p ao-tests -- regress::
