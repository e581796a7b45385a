# An end-to-end test runs its own API server, so few run at once.
TEST_THREADS ?= 3
EVENTS ?= 2

TARGET := $(or $(CARGO_TARGET_DIR),target)
INSTALL := python3 tests/tools/install.py
# Keystone is slow to start, so one stays up for all the suites.
WITH_KEYSTONE := python3 tests/tools/keystone_serve.py share

.PHONY: test demo model chaos bench tools

# The tests start the controllers' binaries, so those are built first. KEYTURN_REAL_DATA adds the
# tests that read OpenShift's own CRDs and requests.
test: tools
	cargo build --workspace --locked
	$(WITH_KEYSTONE) cargo test --workspace --locked --no-fail-fast -- --test-threads=$(TEST_THREADS) $(if $(KEYTURN_REAL_DATA),--include-ignored)

# KEEP=1 leaves the cluster up afterwards.
demo:
	@$(INSTALL) kube moto $(if $(filter-out 0,$(KEEP)),prometheus)
	cargo build --workspace --locked
	@$(TARGET)/debug/demo $(if $(filter-out 0,$(KEEP)),--keep) $(ARGS)

# The model check with one more event than in `make test`, and optimised.
model:
	KEYTURN_MODEL_EVENTS=$(EVENTS) cargo test --workspace --locked --bin cred-controller \
		--config 'profile.dev.package.cred-controller.opt-level=2' model::the_promises -- --nocapture

chaos:
	@$(INSTALL) kube moto keystone
	cargo build --workspace --locked
	@$(TARGET)/debug/chaos $(ARGS)

# Only the controllers are release builds. The harness mostly waits, and reports its own CPU time.
bench:
	@$(INSTALL) kube moto
	cargo build --workspace --locked --release --bin cred-controller --bin status-controller --bin ccm-restarter
	cargo build --workspace --locked
	@$(TARGET)/debug/bench $(ARGS)

tools:
	@$(INSTALL) kube moto keystone prometheus proxy
