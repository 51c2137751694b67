PYTHON ?= python3
PIP = -m pip install --quiet
PROMETHEUS_3 = github.com/prometheus/prometheus@v0.305.0

.PHONY: demo demo-flink test lint bench soak clean

demo: .venv-demo/.ready
	.venv-demo/bin/inlong-metrics demo $(if $(FILE),"$(FILE)") $(if $(STAY),--stay)

demo-flink: .venv-demo-flink/.ready
	.venv-demo-flink/bin/python examples/flink_demo.py

# One Flink job runs at a time. The other environments are tested once they have been made.
test: .venv/.ready $(if $(shell command -v mvn),tests/.jars/.ready) \
	$(if $(shell command -v go),tests/.go/prometheus3)
	.venv/bin/pytest -q -n 2 --ignore tests/flink --ignore tests/test_docs.py $(ARGS)
	.venv/bin/pytest -q tests/flink tests/test_docs.py $(ARGS)
	$(call test_in,.venv-flink120,$(ON_FLINK_120))
	$(call test_in,.venv-python3.10,$(LOCK_FREE))
	$(call test_in,.venv-python3.13,$(LOCK_FREE))
	$(call test_in,.venv-free-threaded,$(LOCK_FREE))

test_in = $(if $(wildcard $1/.ready),$1/bin/python -m pytest -q $2 $(ARGS),@echo "Not tested until: make $1/.ready")

# Flink 1.20 also holds protobuf and OpenTelemetry at their oldest supported versions.
ON_FLINK_120 = tests/connector/test_audit.py tests/reporters/test_contract.py \
	tests/reporters/test_otlp.py tests/flink $(addprefix --ignore tests/flink/test_,$(ONLY_ON_FLINK_2)) \
	-k 'not (separate or test_a_standalone_cluster or prometheus_3)'
# These would run the same Java on 1.20 as the other tests have.
ONLY_ON_FLINK_2 = command.py docs.py fleet.py forwarding.py local.py postgres_sink.py
# Whether counting without a lock is exact depends on the interpreter.
LOCK_FREE = -n 2 tests/core tests/connector

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/.ready
	.venv/bin/python -m benchmarks $(ARGS)

soak: .venv/.ready
	.venv/bin/python -m benchmarks.soak $(ARGS)

clean:
	rm -rf .venv .venv-* tests/.jars tests/.go

tests/.jars/.ready: tests/pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< validate
	touch $@

# Neither Debian nor conda-forge has Prometheus 3. It is built without its cloud plugins.
tests/.go/prometheus3:
	rm -rf $(@D) && mkdir $(@D)
	go mod download $(PROMETHEUS_3)
	cp -R "$$(go env GOMODCACHE)/$(PROMETHEUS_3)" $(@D)/source && chmod -R u+w $(@D)
	cd $(@D)/source && rm plugins/plugins.go && go build -buildvcs=false -o ../$(@F) ./cmd/prometheus
	rm -rf $(@D)/source

.venv-demo/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -e .
	touch $@

.venv-demo-flink/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -e '.[flink]'
	touch $@

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -e '.[dev]'
	touch $@

# Needs Python 3.10 or 3.11. The Beam of this Flink imports pkg_resources.
.venv-flink120/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -e '.[flink,otlp,audit,kafka,test]' 'apache-flink==1.20.*' \
		'setuptools<81' psycopg2-binary 'opentelemetry-proto==1.27.*' 'opentelemetry-sdk==1.27.*'
	touch $@

.venv-seaweedfs/.ready:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge seaweedfs
	touch $@

.venv-python%/.ready: pyproject.toml
	$(call with_interpreter,python=$*)

.venv-free-threaded/.ready: pyproject.toml
	$(call with_interpreter,python-freethreading)

define with_interpreter
micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge $1 pip
$(@D)/bin/python $(PIP) -e '.[audit,test]' numpy
touch $@
endef
