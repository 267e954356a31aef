# Each target installs the Debian packages that it needs.
#
# make demo        boot a test cluster, and show a job pass, a job refused and a node drained
# make quick-test  the unit tests, and the tests on the native cluster
# make lint        formatting, clippy, the direction of imports, licences, and the shell, Python and C linters
# make test        the quick tests, the lints, the library tests, and the tests in QEMU: all that CI runs
# make library-test  our reading of settings, against the real NCCL, NVSHMEM and UCX
# make long-test   the other Slurm releases, large clusters, and Arm
# make arm-test    build for aarch64, and run the unit tests and `inspect` under qemu-user
# make bare-test   `make deb` and `make demo`, each in a bare Debian root; honours BARE_SUITE and BARE_TARGETS
# make gpu-test    the CUDA or HIP calls, on this machine's own GPUs
# make simulate, make fuzz, make soak  the long runs of docs/developing.md
# make bench       the table of docs/performance.md; honours RUNS
# make bench-inspect  time `inspect` on a large node
# make             build the program, and the plugin for the Slurm of the srun on the PATH; honours SLURM_INCLUDE_DIR
# make deb, make rpm  packages for that Slurm, in target/packages; honour DEPEND_ON_SLURM, PLUGSTACK and SLURM_BINDIR
# make install     install them on this node; honours PREFIX, SYSCONFDIR, PLUGSTACK, SLURM_BINDIR and DESTDIR

PREFIX ?= /usr/local
SYSCONFDIR ?= /etc/slurm
DATADIR ?= $(PREFIX)/share
PLUGINDIR ?= $(PREFIX)/lib/slurm
# systemd looks under only these two prefixes.
UNITDIR ?= $(if $(filter /usr,$(PREFIX)),/usr,/usr/local)/lib/systemd/system
SUITE ?= trixie
# Debian 12 has Slurm 22.05, and sid has the newest release.
OTHER_SUITES ?= bookworm sid
BARE_SUITE ?= $(shell . /etc/os-release && echo $$VERSION_CODENAME)
BARE_TARGETS ?= deb demo
# Many of the native cluster's tests wait out a deadline, and leave the CPUs to others meanwhile.
CLUSTERS ?= 6
SEEDS ?= 5000000..5250000
CHECKS ?= 200

CARGO ?= cargo
CARGO_TEST = $(CARGO) test --locked --workspace --features lab
TARGET := $(or $(CARGO_TARGET_DIR),target)
PROGRAM ?= $(TARGET)/release/fabric-check
PLUGIN ?= $(TARGET)/release/libspank_fabric_check.so
PACKAGES ?= $(TARGET)/packages

# `make` records beside the plugin which Slurm it is for, since under sudo that Slurm's srun is often not on the PATH.
built_for = $(shell sed -n 's/^$(1)=//p' $(PLUGIN).slurm 2>/dev/null)
# The file that gets the include line. A SYSCONFDIR that is given is taken to be Slurm's own.
PLUGSTACK ?= $(or $(if $(filter file,$(origin SYSCONFDIR)),$(call built_for,plugstack)),$(SYSCONFDIR)/plugstack.conf)
SLURM_BINDIR ?= $(call built_for,commands)
# Our packages can depend on only these.
DEPEND_ON_SLURM ?= $(if $(filter-out slurm-wlm-basic-plugins slurm-smd slurm,$(call built_for,package)),no,yes)

# Evaluated as each recipe starts, by when `deps` has installed PMIx.
pmix = $$(pkg-config --variable=$(1) pmix)
WITH_PMIX = PMIX_LIB_DIR="$${PMIX_LIB_DIR:-$(call pmix,libdir)}" \
	PMIX_INCLUDE_DIR="$${PMIX_INCLUDE_DIR:-$(call pmix,includedir)}"

SCRIPTS = .ci/run slurm/health-check $(addprefix packaging/,install-dependencies enable-on-node enable-timer link-entry \
	find-slurm build-package licences deb/postinst deb/prerm deb/postrm) slurm/fabric_check.nhc $(addprefix tests/lab/, \
	lab demo soak detection-rate check-lab supervisor guest/init guest/lldpd guest/mount-root guest/restart-slurm \
	guest/gpus guest/address-rails programs/in-image/build) \
	tests/bare-root tests/libraries/install tests/arm/run tests/arm/find-rust $(wildcard tests/bench/guest/* tests/native/boot/*)

.DEFAULT_GOAL = build
.NOTPARALLEL:

# What each target needs, by the purposes of packaging/install-dependencies. No recipe installs anything itself.
build: | needs-build
deb: | needs-deb
rpm: | needs-rpm
demo soak: | needs-build+lab
bare-test: | needs-bare
arm-test: | needs-arm
unit-test gpu-test simulate fuzz bench-inspect: | needs-build+test
quick-test native-test: | needs-build+test+native
lab-test: | needs-build+test+lab
bench long-test: | needs-build+test+lab+layers
lint: | needs-build+test+lint
library-test: | needs-build+test+libraries
deps test: | needs-build+test+libraries+lab+lint

needs-%:
	packaging/install-dependencies $(subst +, ,$*)

.PHONY: build deb rpm demo soak bare-test unit-test gpu-test simulate fuzz bench-inspect quick-test native-test \
	library-test lab-test long-test arm-test bench lint deps test install uninstall

# Apart, so that the plugin is built without the program's dependencies. It is always built afresh:
# packaged headers keep their old dates, so cargo would not notice an upgrade of Slurm.
build:
	$(WITH_PMIX) $(CARGO) build --locked --release --package fabric-check
	$(CARGO) clean --locked --release --quiet --package fabric-check-spank
	packaging/find-slurm >$(PLUGIN).slurm
	$(CARGO) build --locked --release --package fabric-check-spank
	@echo "built for Slurm $$(sed -n 's/^release=//p' $(PLUGIN).slurm), with the headers in $$(sed -n 's/^headers=//p' $(PLUGIN).slurm)"

# $(call replace,MODE,FROM,TO): in one step, since a job may be starting.
replace = install -D -m $(1) $(2) $(3).new && mv -f $(3).new $(3)

# $(call name_config,OPTION): nothing, if the configuration is in its default place.
name_config = $(if $(filter-out /etc/slurm,$(SYSCONFDIR)), $(1)=$(SYSCONFDIR)/fabric-check.toml)

# $(call example,MODE,NAME): with this installation's paths, since a health check has a PATH of its own.
example = sed -e "s|inspect='.*'|inspect='$(PREFIX)/bin/fabric-check inspect$(call name_config,--config)'|" \
	-e 's|^PATH=|&$(addsuffix :,$(SLURM_BINDIR))|' slurm/$(2) | \
	install -m $(1) /dev/stdin $(DESTDIR)$(DATADIR)/fabric-check/$(2)

# Installs what `make` has built, and builds only if there is nothing: under sudo, cargo is
# often missing, or would leave root's files in the user's folders.
install: $(if $(and $(wildcard $(PROGRAM)),$(wildcard $(PLUGIN))),,build)
	$(call replace,755,$(PROGRAM),$(DESTDIR)$(PREFIX)/bin/fabric-check)
	$(call replace,644,$(PLUGIN),$(DESTDIR)$(PLUGINDIR)/spank_fabric_check.so)
	umask 022 && $(PROGRAM) generate $(DESTDIR)$(DATADIR)
	install -D -m 644 -t $(DESTDIR)$(DATADIR)/fabric-check slurm/fabric-check.toml docs/report.schema.json
	$(call example,755,health-check)
	$(call example,644,fabric_check.nhc)
	install -D -m 644 -t $(DESTDIR)$(UNITDIR) packaging/systemd/fabric-check-recheck.timer
	sed -e 's|@PROGRAM@|$(PREFIX)/bin/fabric-check|' -e 's|@SLURM_BINDIR@:|$(addsuffix :,$(SLURM_BINDIR))|' \
		packaging/systemd/fabric-check-recheck.service | \
		install -m 644 /dev/stdin $(DESTDIR)$(UNITDIR)/fabric-check-recheck.service
	install -d $(DESTDIR)$(SYSCONFDIR)/plugstack.conf.d $(DESTDIR)/var/lib/fabric-check
	test -e $(DESTDIR)$(SYSCONFDIR)/fabric-check.toml || test -L $(DESTDIR)$(SYSCONFDIR)/fabric-check.toml || \
		install -m 644 slurm/fabric-check.toml $(DESTDIR)$(SYSCONFDIR)/
	test -e $(DESTDIR)$(SYSCONFDIR)/plugstack.conf.d/fabric-check.conf || \
		sed -e 's|@PLUGIN@|$(PLUGINDIR)/spank_fabric_check.so|' \
		-e 's|@PROGRAM@|$(PREFIX)/bin/fabric-check$(call name_config,config)|' \
		slurm/plugstack.conf | install -m 644 /dev/stdin $(DESTDIR)$(SYSCONFDIR)/plugstack.conf.d/fabric-check.conf
ifeq ($(DESTDIR),)
	packaging/enable-on-node $(SYSCONFDIR) $(PLUGSTACK)
	packaging/enable-timer add $(UNITDIR)
endif

# Keeps the configuration, the history and the account.
uninstall:
	packaging/enable-timer remove $(UNITDIR) $(DESTDIR)
	rm -f $(addprefix $(DESTDIR)$(UNITDIR)/fabric-check-recheck.,service timer)
	rm -f $(DESTDIR)$(SYSCONFDIR)/plugstack.conf.d/fabric-check.conf
	rm -f $(DESTDIR)$(PLUGINDIR)/spank_fabric_check.so $(DESTDIR)$(PREFIX)/bin/fabric-check
	rm -rf $(addprefix $(DESTDIR)$(DATADIR)/,fabric-check man/man1/fabric-check*.1 man/man5/fabric-check.toml.5 \
		bash-completion/completions/fabric-check zsh/site-functions/_fabric-check fish/vendor_completions.d/fabric-check.fish)

# A package names the Slurm release of today's headers, so it is built afresh unless its parts are given.
deb rpm: $(if $(filter command line,$(origin PLUGIN)),,build)
	rm -rf $(PACKAGES)/stage
	$(MAKE) --silent install DESTDIR=$(abspath $(PACKAGES))/stage PREFIX=/usr SYSCONFDIR=/etc/slurm
	SLURM_RELEASE=$(call built_for,release) DEPEND_ON_SLURM='$(DEPEND_ON_SLURM)' PLUGSTACK='$(PLUGSTACK)' \
		packaging/build-package $@ $(PACKAGES)/stage $(PACKAGES)

# The clusters' files are built meanwhile. A pipe, unlike `&`, lets Ctrl-C reach both; what failed to build is reported later.
test:
	$(WITH_PMIX) tests/lab/lab build $(SUITE) | $(MAKE) --no-print-directory lint unit-test library-test
	$(MAKE) --no-print-directory native-test lab-test

# Side by side, since each leaves a CPU idle for some of its time. The unit tests' output comes last.
quick-test:
	$(WITH_PMIX) $(CARGO_TEST) --no-run
	$(MAKE) --no-print-directory unit-test >$(TARGET)/unit-test.log 2>&1 & \
		$(MAKE) --no-print-directory native-test; native=$$?; \
		wait $$!; unit=$$?; cat $(TARGET)/unit-test.log; test $$native$$unit = 00

lint:
	$(CARGO) fmt --all --check
	$(WITH_PMIX) $(CARGO) clippy --locked --workspace --all-targets --features lab -- -D warnings
	$(WITH_PMIX) $(CARGO) clippy --locked --workspace --test lab --test native --test libraries --features lab -- -D warnings
	$(WITH_PMIX) $(CARGO_TEST) --test structure
	packaging/licences >/dev/null
	shellcheck --external-sources --check-sourced $(SCRIPTS)
	pyflakes3 tests/native/applications/*.py
	cppcheck --quiet --error-exitcode=1 --enable=warning,style,portability --inline-suppr tests/*/programs \
		$$(cppcheck --help | grep -q check-level && echo --check-level=exhaustive)

# The check of this repository's structure is a lint, so it is left to `make lint`.
unit-test:
	$(WITH_PMIX) $(CARGO_TEST) -- --skip this_repository::
	$(if $(FABRIC_CHECK_MACHINES),$(WITH_PMIX) $(CARGO_TEST) --test inspect -- --ignored machines::)

library-test:
	$(WITH_PMIX) $(CARGO_TEST) --test libraries

gpu-test:
	$(WITH_PMIX) $(CARGO_TEST) --lib -- --ignored real_gpu::

NATIVE_TEST = $(WITH_PMIX) $(CARGO_TEST) --test native --

native-test:
	$(NATIVE_TEST) --test-threads=$(CLUSTERS)

# `make lab-test SUITE=bookworm` runs them on Slurm 22.05.
lab-test:
	$(WITH_PMIX) tests/lab/lab build $(SUITE) | $(WITH_PMIX) $(CARGO_TEST) --test lab --no-run
	$(WITH_PMIX) tests/lab/check-lab $(SUITE)
	$(WITH_PMIX) tests/lab/lab with --suite $(SUITE) --gpus hip -- $(CARGO_TEST) --test lab -- --test-threads=1

# A test's name says what it needs of Slurm. Debian builds sid's Slurm without its PMIx plugin.
SKIPPED_ON_SUITE = case $$suite in \
	bookworm) echo since_24_11 since_26_05 ;; trixie) echo only_22_05 since_26_05 ;; sid) echo only_22_05 over_pmix ;; esac
NATIVE_TEST_ON_SUITE = NATIVE_SUITE=$$suite $(NATIVE_TEST) $$(printf -- '--skip %s ' $$($(SKIPPED_ON_SUITE)))

long-test:
	for suite in $(OTHER_SUITES); do $(NATIVE_TEST_ON_SUITE) --test-threads=$(CLUSTERS) || exit; done
	for suite in $(SUITE) $(OTHER_SUITES); do \
		$(NATIVE_TEST_ON_SUITE) --test-threads=3 --ignored --skip large:: --skip bench:: && \
		$(NATIVE_TEST_ON_SUITE) --test-threads=1 --ignored large:: || exit; done
	$(MAKE) --no-print-directory lab-test SUITE=bookworm
	$(MAKE) --no-print-directory arm-test

arm-test:
	tests/arm/run

bare-test:
	tests/bare-root $(BARE_SUITE) $(BARE_TARGETS)

simulate fuzz:
	$(WITH_PMIX) SEEDS=$(SEEDS) $(CARGO) test --locked --release --test simulator -- --ignored --nocapture --test-threads=1 $@_

bench:
	$(WITH_PMIX) $(CARGO) run --locked --features lab --example bench -- $(TARGET)/bench.json

bench-inspect:
	$(WITH_PMIX) $(CARGO) test --locked --release --test inspect -- --ignored --nocapture benchmark::

soak:
	$(WITH_PMIX) tests/lab/lab with --gpus hip -- tests/lab/soak $(CHECKS)

demo:
	$(WITH_PMIX) tests/lab/lab with -- tests/lab/demo
