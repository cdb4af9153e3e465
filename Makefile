# docs/lab.md describes these targets. All that they download or build lies in .tools/ and venv/.

PACKAGES := .tools/packages.stamp
VENV := venv/installed.stamp
GUEST := .tools/guest.qcow2
DEFAULT_CLI := .tools/pulumi/default/bin/pulumi
OLDEST_CLI := .tools/pulumi/oldest/bin/pulumi
NEWEST_CLI := .tools/pulumi/newest/bin/pulumi
SDKGEN := .tools/sdkgen
RELEASE_SDKGEN := .tools/sdkgen-release
DEBIAN := .tools/debian.qcow2 .tools/debian-cloud.qcow2.xz .tools/debian-container.tar .tools/debian-database.qcow2 .tools/trixie
DATABASE := .tools/debian-database.tar
DAEMONS := .tools/daemons
SERVICES := .tools/services
EMULATED_HOST := .tools/emulated-host
CLOUD_INIT := .tools/cloud-init/usr
GO_MODULE := tools/go.mod tools/go.sum
SALT := .tools/salt/3008/bin/salt
OLDEST_SALT := .tools/salt/3006/bin/salt
MIDDLE_SALT := .tools/salt/3007/bin/salt
PROXY_SALT := .tools/salt/3008-proxy/bin/salt
ESXSIM := .tools/esxsim
GUEST_VMDK := .tools/guest.vmdk
INSTALLER := .tools/installer
ARM_GUEST := .tools/guest-aarch64.qcow2
OPENSTACK := .tools/openstack/furnished/facts.json
ACTIONLINT := .tools/actionlint
LANGUAGES := .tools/languages/go/program
WHEELHOUSE := .tools/wheelhouse
ANSIBLE := .tools/ansible/bin/ansible-playbook

.PHONY: setup tools demo test test-full soak bench dist docs lint generate check-generated
.DELETE_ON_ERROR:
# apt and conda each take a lock, and the Go compiler uses every core anyway.
.NOTPARALLEL:

setup: $(PACKAGES) $(VENV) $(DEFAULT_CLI) $(GUEST) $(SALT)

tools: $(OLDEST_CLI) $(NEWEST_CLI) $(SDKGEN) $(OLDEST_SALT) $(PROXY_SALT) $(CLOUD_INIT) $(ESXSIM) $(GUEST_VMDK) $(OPENSTACK) $(ACTIONLINT) $(SERVICES) $(INSTALLER) $(ARM_GUEST) $(DATABASE)

demo: setup
	tests/lab/run embedded -- examples/quickstart/demo

test: setup tools lint check-generated docs
	scripts/test -m "not full and not soak"

test-full: setup tools $(DEBIAN) $(DAEMONS) $(EMULATED_HOST) $(MIDDLE_SALT) $(LANGUAGES) $(WHEELHOUSE) $(RELEASE_SDKGEN) dist lint check-generated docs
	PLUGIN_URL=http://127.0.0.1:8099 scripts/dist .tools/published
	scripts/test-on-python 3.10
	scripts/test-on-python 3.14
	LABS=$${LABS:-3} scripts/test -m "not soak"

soak: setup tools $(DEBIAN) $(EMULATED_HOST)
	tests/lab/run embedded fleet esxi nova -- pytest -m soak

bench: setup tools .tools/salt/3007/bin/salt $(ANSIBLE)
	GRPC_VERBOSITY=ERROR tests/lab/run fleet -- python -m bench $(ROWS)

dist: $(VENV) $(if $(PLUGIN_URL),$(SDKGEN) $(RELEASE_SDKGEN))
	@scripts/dist

docs: $(VENV)
	venv/bin/sphinx-build --quiet --fail-on-warning --keep-going --fresh-env docs build/docs

lint: $(VENV)
	venv/bin/ruff check .
	venv/bin/ruff format --check .
	venv/bin/mypy
	venv/bin/lint-imports

generate: $(VENV) $(SDKGEN)
	@scripts/generate

check-generated: $(VENV) $(SDKGEN)
	@scripts/generate --check

$(PACKAGES): scripts/install-packages
	@scripts/install-packages
	@mkdir -p $(@D) && touch $@

$(VENV): pyproject.toml requirements-dev.txt scripts/make-venv | $(PACKAGES)
	@scripts/make-venv
	@touch $@

$(GUEST): scripts/build-guest $(shell find tests/lab/guest -type f) | $(PACKAGES)
	@scripts/build-guest

$(GUEST_VMDK): $(GUEST)
	@qemu-img convert -O vmdk -o subformat=streamOptimized $< $@

$(INSTALLER): scripts/build-installer $(GUEST)
	@scripts/build-installer
	@touch $@

$(ARM_GUEST): scripts/build-arm-guest | $(PACKAGES)
	@scripts/build-arm-guest

.tools/debian.qcow2: scripts/build-debian | $(VENV)
	@scripts/build-debian minion

.tools/debian-cloud.qcow2.xz: scripts/build-debian | $(PACKAGES)
	@scripts/build-debian cloud

.tools/debian-container.tar: scripts/build-debian | $(PACKAGES)
	@scripts/build-debian container

$(DATABASE): scripts/build-debian | $(VENV)
	@scripts/build-debian database

.tools/debian-database.qcow2: scripts/build-debian | $(VENV)
	@scripts/build-debian database-machine

.tools/trixie: scripts/build-debian | $(PACKAGES)
	@scripts/build-debian trixie
	@touch $@

$(DAEMONS): | $(PACKAGES)
	@scripts/get-daemons

$(SERVICES): scripts/get-services | $(PACKAGES)
	@scripts/get-services
	@touch $@

$(EMULATED_HOST): scripts/build-emulated-host tests/lab/emulated/init | $(PACKAGES)
	@scripts/build-emulated-host
	@touch $@

.tools/salt/%/bin/salt: scripts/get-salt requirements-dev.txt | $(VENV)
	@scripts/get-salt $*
	@touch $@

$(ANSIBLE): | $(VENV)
	@scripts/get-ansible

$(OPENSTACK): scripts/get-openstack tests/lab/openstack/furnishing.py | $(VENV) $(GUEST)
	@scripts/get-openstack
	@touch $@

$(ACTIONLINT): | $(SDKGEN)
	@scripts/get-actionlint

$(LANGUAGES): schema/schema.json $(shell find tests/languages -type f) | $(SDKGEN)
	@scripts/build-languages

$(WHEELHOUSE): scripts/get-wheelhouse pyproject.toml requirements-dev.txt | $(VENV)
	@scripts/get-wheelhouse

$(CLOUD_INIT): | $(PACKAGES)
	@scripts/get-cloud-init

$(DEFAULT_CLI): | $(PACKAGES)
	@scripts/get-pulumi default

$(OLDEST_CLI): | $(PACKAGES)
	@scripts/get-pulumi oldest

$(NEWEST_CLI): $(GO_MODULE) | $(OLDEST_CLI)
	@scripts/build-go-tool pulumi
	@touch $@

$(ESXSIM): $(wildcard tools/esxsim/*)
	@scripts/build-go-tool esxsim
	@touch $@

$(SDKGEN): $(GO_MODULE) $(wildcard tools/sdkgen/*.go)
	@scripts/build-go-tool sdkgen
	@touch $@

$(RELEASE_SDKGEN): $(wildcard tools/sdkgen-release/*)
	@scripts/build-go-tool sdkgen-release
	@touch $@
